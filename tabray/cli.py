"""The command line: arguments in, text out. Commands are imported late, so `--help` is quick."""

import atexit
import gc
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any

import click

from tabray.errors import InputError, plain_interrupts
from tabray.flags import GroupedCommand, flags_of, given
from tabray.logs import ProgressLines, handled_by, printable
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory
from tabray.storage import locate, refuse_credentials

if TYPE_CHECKING:
    from tabray.config.job import Job

_OUT_OF_MEMORY = (
    "There is not enough memory. Allow the command more, or use fewer --threads, rows or columns. "
    "In training, --set max_ids=N, categorical.dim=N and catboost.max_rows=N save memory too."
)
_ARGUMENTS = (
    "DATA is a Parquet or CSV file, a folder, a glob or a URI. "
    "RUN is the folder or cloud address of a run."
)
# Imports make a million lasting objects, which by default are searched for cycles again and again.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_DATA, _RUN = click.Argument(["data"]), click.Argument(["run"])
_OPTIONAL_DATA, _OPTIONAL_RUN = (click.Argument([n], required=False) for n in ("data", "run"))
_TRAINING = ("Table", "Log", "Catalogue", "Split", "Training", "Baselines")
_GENERAL = ("Run", "Machine", "CSV")


class _Commands(click.Group):
    """Shows a command's progress, and ends it with a message where the fault is not tabray's."""

    command_class = GroupedCommand

    def main(self, *arguments: Any, **options: Any) -> Any:
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        try:
            for argument in sys.argv[1:]:  # Click would repeat one that is out of place
                refuse_credentials(argument)
            return super().main(*arguments, **options)
        except Exception as error:
            if is_out_of_memory(error):
                sys.exit(_OUT_OF_MEMORY)
            if is_out_of_disk(error):
                sys.exit("The disk is full. Make room, and give the same command again.")
            if not isinstance(error, InputError):
                raise
            print(printable(str(error)), file=sys.stderr)
            sys.exit(2)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _stopping_as_on_ctrl_c(), plain_interrupts(), handled_by(ProgressLines()):
                return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit("Interrupted.")


@click.group("tabray", cls=_Commands)
@click.version_option(package_name="tabray", message="tabray %(version)s", help="Show the version.")
def main() -> None:
    """Does an embedding network beat CatBoost on your table, and with which settings?"""


@main.command(
    params=[_OPTIONAL_DATA, *flags_of("Table", "Log", "Catalogue", "Split", *_GENERAL)],
    epilog=_ARGUMENTS,
)
def profile(**flags: Any) -> None:
    """Show each column's kind, and the signs that favour a network. Trains nothing."""
    from tabray.commands.profile import profile
    from tabray.report.log_summary import describe_profile

    print(printable(describe_profile(profile(_job(flags)))))


@main.command(params=[_OPTIONAL_DATA, *flags_of(*_TRAINING, "Folds", *_GENERAL)], epilog=_ARGUMENTS)
def fit(**flags: Any) -> None:
    """Train one network and CatBoost, compare them, and pick the model to predict with."""
    from tabray.commands.fit import fit

    _print_result(fit(job := _job(flags)), job.paths.out)


@main.command(
    params=[_OPTIONAL_DATA, *flags_of(*_TRAINING, "Search", *_GENERAL)], epilog=_ARGUMENTS
)
def search(**flags: Any) -> None:
    """Search each column's encoding for the best network, and compare it with CatBoost."""
    from tabray.commands.search import search

    _print_result(search(job := _job(flags)), job.paths.out)


@main.command(
    params=[
        _OPTIONAL_RUN,
        _OPTIONAL_DATA,
        *flags_of("Prediction", "Output", "Engine", "Machine", "CSV"),
    ],
    epilog=_ARGUMENTS,
)
def predict(config: str | None, **flags: Any) -> None:
    """Write one prediction for each row of DATA, in order."""
    from tabray.commands.predict import predict
    from tabray.config.prediction import make_prediction

    predict(make_prediction(given(flags), config))


@main.command(
    params=[
        _RUN,
        _DATA,
        *flags_of("Explanation", "Output", "Engine", "Machine", "CSV", required=["out"]),
    ],
    epilog=_ARGUMENTS,
)
def explain(**flags: Any) -> None:
    """Write each column's Shapley value for each row: with `base`, they add up to its score."""
    from tabray.commands.explain import explain
    from tabray.config.prediction import Prediction, validated_flags

    explain(validated_flags(given(flags), Prediction))


@main.command(
    params=[
        _RUN,
        click.Argument(["data"], metavar="USERS"),
        *flags_of("Recommendation", "Output", "Engine", "Machine", "CSV", required=["out"]),
    ],
    epilog="USERS is a table with the user column, and any columns of context.",
)
def recommend(**flags: Any) -> None:
    """Write each user's best items, with their `rank` and `score`."""
    from tabray.commands.recommend import recommend
    from tabray.config.prediction import Recommendation, validated_flags

    recommend(validated_flags(given(flags), Recommendation))


@main.command(params=[_RUN, _DATA, *flags_of("Engine", "Machine", "CSV")], epilog=_ARGUMENTS)
@click.option("--out", metavar="FILE", help="Write the scores to this new .json file too.")
@click.option("--overwrite", is_flag=True, default=None, help="Replace --out.")
def evaluate(**flags: Any) -> None:
    """Score a run's models on labelled rows."""
    from tabray.commands.evaluate import report_scores
    from tabray.config.prediction import Prediction, validated_flags
    from tabray.report.summary import describe_targets

    wanted = validated_flags(given(flags), Prediction)
    print(printable(describe_targets(report_scores(wanted, wanted.data))))


@main.command(
    params=[_RUN, _DATA, *flags_of("Catalogue", "Split", "Training", *_GENERAL)], epilog=_ARGUMENTS
)
def update(run: str, set: Sequence[str], **flags: Any) -> None:
    """Fine-tune a run on the new rows in DATA, into a new run."""
    from tabray.commands.update import update

    _print_result(update(run, given(flags), set), flags["out"])


@main.command(params=[_RUN, *flags_of("Output", required=["out"])])
@click.option("--column", metavar="COL", required=True, help="A column of ids.")
def embeddings(**flags: Any) -> None:
    """Write each id of a column as `key`, with its `vector`."""
    from tabray.commands.embeddings import export_embeddings

    export_embeddings(**given(flags))


@main.command(params=[_RUN])
@click.option("--out", metavar="FILE", required=True, help="A new .onnx file.")
@click.option("--overwrite", is_flag=True, default=None, help="Replace --out.")
def export(run: str, out: str, overwrite: bool | None) -> None:
    """Write the network as an ONNX file that takes raw ids, numbers and times."""
    from tabray.commands.export import export_network

    print(printable(str(export_network(run, out, bool(overwrite)))))


@main.command(params=[_RUN])
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    metavar="N",
    help="8080 by default. 0 takes any free port.",
)
def dashboard(run: str, port: int) -> None:
    """Show a search's trials, running or finished, in a browser on this machine, until Ctrl-C."""
    from tabray.commands.dashboard import serve_dashboard

    serve_dashboard(run, port, lambda address: print(f"Dashboard: {address}", flush=True))


def _job(flags: Mapping[str, Any]) -> "Job":
    from tabray.config.job import make_job

    options = given(flags)
    job_file, sets = options.pop("config", None), options.pop("set", ())
    return make_job(options, job_file, sets)


def _print_result(result: dict[str, Any], out: str | None) -> None:
    from tabray.pipeline.run_folder import REPORT_FILE
    from tabray.report.summary import describe_result

    run = locate(out or "")
    print(printable(f"{describe_result(result, run / REPORT_FILE)}\nRun: {run}"))


@contextmanager
def _stopping_as_on_ctrl_c() -> Iterator[None]:
    """Treats SIGTERM and a closed terminal as Ctrl-C, unless they are to be ignored."""

    def stop(_: int, frame: FrameType | None) -> None:
        on_ctrl_c = signal.getsignal(signal.SIGINT)  # a search has its own
        (on_ctrl_c if callable(on_ctrl_c) else signal.default_int_handler)(signal.SIGINT, frame)

    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
