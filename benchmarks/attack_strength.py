"""Compares msjax's attacks with torchattacks' APGD, on a study's early-fusion ResNet-34.

python -m benchmarks.attack_strength WORKDIR [BUDGET ...]
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import torch
import torchattacks

import msjax
from benchmarks import networks
from msjax.cli import process_setup


def main() -> None:
    """Prints the accuracy under each attack and budget."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument(
        "budgets",
        nargs="*",
        type=float,
        default=(0.5, 1),
        help="L-infinity budgets, in units of 1 / 255",
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    process_setup.keep_freed_memory()

    model = msjax.load(options.workdir / "models" / f"early-seed{options.seed}")
    test_split = msjax.load_examples(options.workdir, model)
    batch = test_split.take(np.arange(test_split.info.example_count))
    # torchattacks clips its output to [0, 1], which would exceed the budget for values outside it.
    images = batch.images.clip(0, 1)
    network = networks.convert_to_torch(model)
    inputs = networks.to_tensor(images)
    targets = torch.from_numpy(batch.labels).long().to(networks.DEVICE)

    result = msjax.attack_scores(
        jax.random.key(2),
        model,
        (images, batch.labels),
        epsilons=[budget / 255 for budget in options.budgets],
        attacks=("pgd", "worst"),
    )
    print(f"{result.clean:.1%} clean. Failed checks: {result.failed}\n")
    print("| Budget | PGD-10 | Worst case | torchattacks' APGD-100 |\n|--:|--:|--:|--:|")
    for budget, pgd, worst_case in zip(options.budgets, *result.scores.values(), strict=True):
        adversarial = torchattacks.APGD(network, eps=budget / 255, steps=100)(inputs, targets)
        apgd = (network(adversarial).argmax(1) == targets).float().mean().item()
        print(f"| {budget:g} | {pgd:.1%} | {worst_case:.1%} | {apgd:.1%} |", flush=True)


main()
