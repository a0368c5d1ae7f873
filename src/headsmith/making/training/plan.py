"""The options of a training run, checked."""

from dataclasses import dataclass

from headsmith.errors import HeadsmithError, require_choice, require_range
from headsmith.making.training.data import RECIPES


@dataclass(frozen=True)
class TrainingPlan:
    recipe: str
    layers: int
    heads: int
    width: int
    context: int
    positions: str
    steps: int
    every: int
    seed: int

    def __post_init__(self) -> None:
        require_choice("recipe", self.recipe, tuple(RECIPES))
        require_choice("positions", self.positions, ("learned", "rotary"))
        require_range("layers", self.layers, 1, 8)
        require_range("heads", self.heads, 1, 16)
        require_range("width", self.width, 8, 512)
        require_range("context", self.context, 16, 256)
        require_range("steps", self.steps, 1, 1_000_000)
        require_range("every", self.every, max(1, self.steps // 1000))
        require_range("seed", self.seed, 0)
        if self.width % (2 * self.heads):
            raise HeadsmithError(
                f"--width {self.width} does not split evenly. Use a multiple of "
                f"{2 * self.heads}, twice --heads."
            )

    @property
    def saved_steps(self) -> list[int]:
        return [*range(0, self.steps, self.every), self.steps]
