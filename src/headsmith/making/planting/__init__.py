"""The hand-built circuit, planted in a stock architecture with a known answer."""
