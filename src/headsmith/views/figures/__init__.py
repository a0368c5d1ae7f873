"""Plotly figures as plain dictionaries, so that a page needs only plotly's JavaScript."""
