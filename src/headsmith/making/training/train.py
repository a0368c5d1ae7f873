"""Next-token training from random weights, with nothing in the loss but the next token."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from headsmith.analysis.experiment import run_experiment
from headsmith.files import model_files
from headsmith.handmade.words import stock_words
from headsmith.making.training import data
from headsmith.making.training.plan import TrainingPlan
from headsmith.models.assembling import SPECIAL, attention_only, save_checkpoint, word_tokenizer
from headsmith.models.loading import open_model
from headsmith.probes.repeats import Settings
from headsmith.progress import announce
from headsmith.results.base import versions_of
from headsmith.results.train import Training, TrainingStep

WORDS = 32
_BATCH, _RATE, _WARM_UP, _INITIAL_SCALE = 32, 6e-3, 50, 0.1


def train(plan: TrainingPlan, out: Path) -> Training:
    tokenizer, random = word_tokenizer(stock_words(WORDS)), np.random.default_rng(plan.seed)
    network = attention_only(
        plan.positions,
        len(tokenizer),
        plan.seed,
        num_hidden_layers=plan.layers,
        num_attention_heads=plan.heads,
        hidden_size=plan.width,
        max_position_embeddings=plan.context,
        initializer_range=_INITIAL_SCALE,
    )
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(learning, _RATE, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    warm_up = torch.optim.lr_scheduler.LinearLR(optimiser, 1 / _WARM_UP, total_iters=_WARM_UP - 1)
    curve: list[TrainingStep] = []
    losses, saved = [], set(plan.saved_steps)
    _clear_earlier_run(out)
    with torch.enable_grad():
        for step in range(plan.steps + 1):
            words = data.batch(plan.recipe, random, _BATCH, WORDS, plan.context - 1)
            tokens = torch.from_numpy(np.pad(words + len(SPECIAL), ((0, 0), (1, 0))))
            loss = network(input_ids=tokens, labels=tokens, use_cache=False).loss
            losses.append(loss.item())
            if step in saved:
                save_checkpoint(network, tokenizer, out / f"checkpoint-{step}")
                curve.append(_measure(network, tokenizer, step, float(np.mean(losses))))
                losses.clear()
            now = curve[-1]
            announce(
                f"Loss {now.loss:.2f}, previous token {now.previous_token:.2f}, induction "
                f"{now.induction:.2f}",
                step,
                plan.steps,
            )
            if step < plan.steps:
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                warm_up.step()
        save_checkpoint(network, tokenizer, out)
    return Training(versions=versions_of(), out=str(out), options=vars(plan), curve=curve)


def _clear_earlier_run(out: Path) -> None:
    """All of it is to be written over. Were this run cut short, the two would pass for one."""
    for folder in (*out.glob("checkpoint-*"), out):
        for file in model_files(folder):
            file.unlink()
        if folder != out and not any(folder.iterdir()):
            folder.rmdir()


def _measure(network: Any, tokenizer: Any, step: int, loss: float) -> TrainingStep:
    model = open_model(network, tokenizer)
    with model.at_work():
        experiment = run_experiment(
            model, Settings().fitted(model.vocabulary, model.context).draw(), record=False
        )
    return TrainingStep(
        step=step,
        loss=loss,
        previous_token=experiment.score("previous_token", experiment.best("previous_token")),
        induction=experiment.score("induction", experiment.best("induction")),
        copy_accuracy=experiment.intact.accuracy.mean(),
    )
