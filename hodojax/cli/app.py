"""The arguments. Each command passes them by name to its job, which loads only then."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import hodojax
from hodojax import jobs
from hodojax._runtime import native
from hodojax.cli import console

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_SOURCES = (
    "A built-in name (rooms, four-rooms, mirrored-rooms, square, ring, torus, windy, random, "
    "eight-states, pessimism), a Gymnasium id, or a file (.map, .scen, .txt, .npz, .drn, .tra, "
    ".pexp, .pomdp or .mdp, the texts perhaps with .gz or .xz"
)
_KINDS = "expected, given-arrival, successor or luckiest"
Slip = Annotated[float | None, typer.Option(help="Chance that a move goes astray, from 0 to 1.")]
Diagonal = Annotated[bool, typer.Option("--diagonal", help="Allow diagonal moves on a grid.")]
P = Annotated[float | None, typer.Option("--p", help="The square's chance of crossing.")]
Layout = Annotated[str | None, typer.Option(help="Axis order of P in a plain .npz: SAS or ASS.")]
Rewards = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A file's reward model for the costs; none counts steps."),
]
Wind = Annotated[float | None, typer.Option(help="The chance of a gust in windy.")]
Swirl = Annotated[float | None, typer.Option(help="The share of gusts that circle.")]
Decimal = Annotated[str | None, typer.Option(help="Decimal mark of a CSV file: . or ,")]
CellSize = Annotated[float | None, typer.Option(help="The side of a recording's cells.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="NAME=MEANING", help="What a recording's column holds. Repeatable."
    ),
]
Discount = Annotated[float | None, typer.Option(help="Of the successor kind; by default 0.99.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Determines the result.")]
Gamma = Annotated[float, typer.Option(help="The discount, from 0 to below 1.")]
Goal = Annotated[
    list[str] | None,
    typer.Option("--goal", metavar="ROW,COLUMN", help="A cell that pays on entry. Repeatable."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where to write the results.")]
Json = Annotated[bool, typer.Option("--json", help="Print the facts as JSON.")]

_STEPS = "--steps", "--num-steps"
_OUT = Path("hodojax-out")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hodojax {hodojax.__version__}\nA CPU runs {native.describe()}.")
        raise typer.Exit


@app.callback()
def _commands(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Certified distances between the states of a decision process, and their geometry."""


@app.command()
def analyze(
    source: Annotated[
        str, typer.Argument(help=f"{_SOURCES}, or a recording or distances in .csv).")
    ] = "rooms",
    kind: Annotated[
        str | None,
        typer.Option(help=f"{_KINDS}. By default the first, or the second if many runs can fail."),
    ] = None,
    gamma: Discount = None,
    goal: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="Only the value of this label, at the initial state."),
    ] = None,
    slip: Slip = None,
    diagonal: Diagonal = False,
    p: P = None,
    wind: Wind = None,
    swirl: Swirl = None,
    layout: Layout = None,
    reward_model: Rewards = None,
    decimal: Decimal = None,
    cell_size: CellSize = None,
    columns: Columns = None,
    goals: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Solve a sample of N goals, not all.")
    ] = None,
    dim: Annotated[int, typer.Option(min=1, max=64, help="Dimension of the embedding.")] = 2,
    out: Out = _OUT,
    json: Json = False,
) -> None:
    """Find the cost from every state to every goal, and the space that those costs describe."""
    console.prefer_float64()
    console.deliver(jobs.analyze, locals())


@app.command()
def learn(
    source: Annotated[str, typer.Argument(help=f"{_SOURCES}, or a recording in .csv).")] = "rooms",
    kind: Annotated[str, typer.Option(help=f"{_KINDS}.")] = "expected",
    gamma: Discount = None,
    slip: Slip = None,
    diagonal: Diagonal = False,
    p: P = None,
    wind: Wind = None,
    swirl: Swirl = None,
    layout: Layout = None,
    reward_model: Rewards = None,
    cell_size: CellSize = None,
    columns: Columns = None,
    decimal: Decimal = None,
    num_steps: Annotated[
        int | None,
        typer.Option(*_STEPS, min=1, help="Transitions; by default 8,000 per state and action."),
    ] = None,
    num_envs: Annotated[
        int | None, typer.Option("--envs", "--num-envs", min=1, max=2**22, help="Environments.")
    ] = None,
    textbook: Annotated[
        bool, typer.Option("--textbook", help="Update one goal at a time, with step size 1/n.")
    ] = False,
    seed: Seed = 0,
    out: Out = _OUT,
    json: Json = False,
) -> None:
    """Learn the costs from experience, and compare them with the exact ones."""
    console.prefer_float64()
    console.deliver(jobs.learn, locals())


@app.command()
def bisim(
    source: Annotated[str, typer.Argument(help=f"{_SOURCES}).")] = "mirrored-rooms",
    gamma: Gamma = 0.9,
    goals: Goal = None,
    kind: Annotated[str, typer.Option(help="standard, lax, on-policy or mico.")] = "standard",
    epsilon: Annotated[float | None, typer.Option(help="Merge states this close.")] = None,
    state: Annotated[int, typer.Option(min=0, help="Draw the distances from this state.")] = 0,
    slip: Slip = None,
    diagonal: Diagonal = False,
    p: P = None,
    wind: Wind = None,
    swirl: Swirl = None,
    layout: Layout = None,
    reward_model: Rewards = None,
    cell_size: CellSize = None,
    columns: Columns = None,
    out: Out = _OUT,
    json: Json = False,
) -> None:
    """Find how alike any two states behave."""
    console.prefer_float64()
    console.deliver(jobs.bisim, locals() | {"goals": _cells(goals)})


@app.command()
def psi(
    source: Annotated[str, typer.Argument(help=f"{_SOURCES}).")] = "mirrored-rooms",
    gamma: Gamma = 0.9,
    goals: Goal = None,
    absorbing: Annotated[bool, typer.Option("--absorbing", help="Goals end the episode.")] = False,
    on_policy: Annotated[
        bool, typer.Option("--on-policy", help="Learn from the optimal policy's own transitions.")
    ] = False,
    coupling: Annotated[
        str, typer.Option(help="optimal or independent; auto takes the first if moves are random.")
    ] = "auto",
    config: Annotated[
        str, typer.Option(help="default, paper-grid, paper-grid-noisy or paper-atari.")
    ] = "default",
    num_steps: Annotated[
        int | None, typer.Option(*_STEPS, min=1, max=10**9, help="Gradient steps.")
    ] = None,
    slip: Slip = None,
    diagonal: Diagonal = False,
    p: P = None,
    wind: Wind = None,
    swirl: Swirl = None,
    layout: Layout = None,
    reward_model: Rewards = None,
    cell_size: CellSize = None,
    columns: Columns = None,
    seed: Seed = 0,
    out: Out = _OUT,
    json: Json = False,
) -> None:
    """Learn the bisimulation metric of a model with a network. It resumes."""
    console.deliver(partial(jobs.psi, out=out), locals() | {"goals": _cells(goals)})


@app.command()
def atari(
    game: Annotated[str, typer.Argument(help="Any game of the ALE.")] = "SpaceInvaders",
    num_steps: Annotated[
        int | None,
        typer.Option(*_STEPS, min=1, help="The agent's steps: 400,000, or 40,000 from pixels."),
    ] = None,
    pixels: Annotated[bool, typer.Option("--pixels", help="See the screen, not RAM.")] = False,
    agent: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Load the agent of an earlier run.")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, max=1000, help="Episodes to train ψ on.")] = 128,
    held_out: Annotated[int, typer.Option(min=1, max=1000, help="Episodes to judge on.")] = 30,
    psi_steps: Annotated[int | None, typer.Option(min=1, max=10**9, help="ψ's steps.")] = None,
    gamma: Gamma = 0.99,
    seed: Seed = 0,
    out: Out = _OUT,
    json: Json = False,
) -> None:
    """Train an agent on an Atari game and ψ on its features, and check ψ. It resumes."""
    console.deliver(partial(jobs.atari, out=out), locals())


@app.command()
def hidden(
    source: Annotated[
        str,
        typer.Argument(
            help="noisy-square, qubit, qutrit, unsharp-qubit, tetrahedral, a .pomdp or .mdp "
            "file, or a model that analyze takes."
        ),
    ] = "noisy-square",
    goals: Annotated[
        list[str] | None,
        typer.Option(
            "--goal", metavar="ACTION:OUTCOME,...", help="Checkpoints (* for any). Repeatable."
        ),
    ] = None,
    num_steps: Annotated[
        int, typer.Option(*_STEPS, min=1, max=10**11, help="For each agent.")
    ] = 8_000_000,
    budget: Annotated[int | None, typer.Option(min=0, help="Beliefs for the bounds.")] = None,
    p: P = None,
    noise: Annotated[float | None, typer.Option(help="Chance that the sensor errs.")] = None,
    sharpness: Annotated[float | None, typer.Option(help="Of the unsharp qubit, 0 to 1.")] = None,
    slip: Slip = None,
    diagonal: Diagonal = False,
    layout: Layout = None,
    reward_model: Rewards = None,
    seed: Seed = 0,
    out: Out = _OUT,
    json: Json = False,
) -> None:
    """Bound and learn the costs of patterns of outcomes, where the state is hidden."""
    console.prefer_float64()
    console.deliver(jobs.hidden, locals() | {"goals": _patterns(goals)})


@app.command()
def sweep(
    source: Annotated[
        str, typer.Argument(help="The square, swept over p, or a map or built-in maze, over slip.")
    ] = "square",
    start: Annotated[float, typer.Option("--from", help="The first value.")] = 0.0,
    stop: Annotated[
        float | None, typer.Option("--to", help="The last value: by default p = 1 or slip = 0.5.")
    ] = None,
    points: Annotated[
        int | None, typer.Option(min=1, max=10**7, help="How many values: by default 501 or 11.")
    ] = None,
    diagonal: Diagonal = False,
    goals: Annotated[int, typer.Option(min=1, metavar="N", help="Use at most N goals.")] = 256,
    same_function: Annotated[
        bool, typer.Option("--same-function", help="Resume even though the program has changed.")
    ] = False,
    out: Out = _OUT,
    json: Json = False,
) -> None:
    """Follow the geometry as p or slip varies. An interrupted sweep resumes."""
    console.prefer_float64()
    console.deliver(partial(jobs.sweep, out=out), locals())


@app.command()
def bench(
    workloads: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    small: Annotated[bool, typer.Option("--small", help="Use tiny sizes, as a check.")] = False,
    out: Out = _OUT,
    json: Json = False,
) -> None:
    """Benchmark this device on the engine's own workloads."""
    report = console.deliver(jobs.bench, locals())
    if wrong := dict(report.lines).get("Wrong"):
        console.fail(wrong, 1)


def _cells(goals: list[str] | None) -> list[list[int]]:
    for goal in goals or ():
        if not re.fullmatch(r"\s*\d{1,9}\s*,\s*\d{1,9}\s*", goal):
            raise ValueError(f"--goal takes a row and a column, such as 3,5; got {goal!r}.")
    return [[int(number) for number in goal.split(",")] for goal in goals or ()]


def _patterns(goals: list[str] | None) -> list[list[tuple[str | None, str]]] | None:
    patterns = []
    for goal in goals or ():
        steps = [[part.strip() for part in step.split(":")] for step in goal.split(",")]
        if any(len(step) != 2 for step in steps):
            raise ValueError(f"--goal takes ACTION:OUTCOME pairs, such as 0:1,*:0; got {goal!r}.")
        patterns.append([(None if action == "*" else action, outcome) for action, outcome in steps])
    return patterns or None


def main() -> None:
    """The entry point."""
    console.run(partial(app, prog_name="hodojax"))
