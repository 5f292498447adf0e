"""The command line: arguments in, text out. Workflows are imported late, so `--help` is quick."""

import inspect
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from types import FrameType
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tabray
from tabray.errors import InputError, plain_interrupts
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory
from tabray.report.progress import printable, stderr_progress
from tabray.storage import refuse_credentials

if TYPE_CHECKING:
    from tabray.workflows.job import Job

app = typer.Typer(
    help="Does an embedding network beat CatBoost on your table, and with which settings?",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

_DATA_HELP = "A Parquet or CSV file, a folder, a glob or a URI."
_RUN_HELP = "The folder or cloud address of a finished run."
# Flags that several commands share, by panel: name -> (type, placeholder, help).
_FLAGS: dict[str, dict[str, tuple[Any, str, str]]] = {
    "Table": {
        "target": (list[str], "COL", "The column to predict. Repeats."),
        "time": (str, "COL", "Predict the future from the past: split and order by this column."),
        "group": (str, "COL", "Keep rows that share this id together: predict for new groups."),
        "weight": (str, "COL", "Weigh each row by this column, in training and in the scores."),
        "loss": (str, "LOSS", "For counts and amounts: rmse (the default), mae, poisson, tweedie."),
        "task": (
            list[str],
            "[COL=]TASK",
            "binary, multiclass or regression, if the guess is wrong.",
        ),
        "categorical": (list[str], "COL", "Read this column as ids. Repeats."),
        "numeric": (list[str], "COL", "Read this column as numbers. Repeats."),
        "text": (list[str], "COL", "Read this column as text. Repeats."),
        "image": (list[str], "COL", "Read this column as pictures: paths or bytes. Repeats."),
        "history": (list[str], "COL", "Read this column as lists of ids, oldest first. Repeats."),
        "vector": (list[str], "COL", "Read this column as vectors of numbers. Repeats."),
        "ignore": (list[str], "COL", "Leave this column out. Repeats."),
        "text_model": (str, "MODEL", "A pretrained text encoder's name or folder, or none."),
        "image_model": (str, "MODEL", "A pretrained picture encoder's name or folder, or none."),
        "config": (str, "FILE", "A job file, such as a run's best.yaml. Flags win over it."),
    },
    "Split": {
        "valid": (str, "DATA", "Validation rows. By default 10% of DATA."),
        "test": (str, "DATA", "Test rows. By default 20% of DATA."),
        "valid_from": (str, "WHEN", "With --time: the validation rows start at this time."),
        "test_from": (str, "WHEN", "With --time: the test rows start at this time."),
    },
    "Run": {
        "set": (list[str], "KEY=VALUE", "Any setting, such as columns.user.dim=32. Repeats."),
        "seed": (int, "N", "Seeds the split and the models. 0 by default."),
        "engine": (str, "ENGINE", "auto, ray or local."),
    },
    "Machine": {
        "threads": (int, "N", "The most CPUs to use. By default all, or OMP_NUM_THREADS."),
        "device": (str, "DEVICE", "auto (a GPU if there is one), cpu or cuda."),
    },
    "Training": {
        "out": (str, "RUN", "A new folder or cloud address for the run."),
        "workers": (
            int,
            "N",
            "Processes that train the network, each with a GPU if there are any.",
        ),
        "placement": (str, "WHERE", "Where embeddings live: local, sharded or servers."),
        "servers": (int, "N", "How many parameter servers. By default, as many as needed."),
        "baseline": (bool, "", "Train CatBoost too. On by default."),
        "refit": (bool, "", "After the verdict, train again on all rows."),
    },
    "Search": {
        "space": (str, "SPACE", "quick, default, thorough, compact, or a search-space file."),
        "trials": (
            int,
            "N",
            "Network trials. By default the space's own number, or as many as fit --budget.",
        ),
        "budget": (float, "SECONDS", "Wall time for the whole command."),
        "resume": (bool, "", "Continue the search in --out."),
        "trials_at_once": (
            int,
            "N",
            "Trials side by side. By default one for each GPU or CPU. More than there are GPUs "
            "share them.",
        ),
        "trial_workers": (int, "N", "Workers for each trial. 1 by default."),
    },
    "Prediction": {
        "out": (str, "FILE", "A new .csv or .parquet file, which may be on S3, GCS or Azure."),
        "model": (str, "MODEL", "best, network, catboost, blend or constant. best by default."),
        "keep": (list[str], "COL", "Copy this column. Repeats."),
        "threshold": (float, "P", "Of two classes, predict the second from this probability on."),
        "overwrite": (bool, "", "Replace --out."),
        "escape_formulas": (
            bool,
            "",
            "In CSV, put ' before text that a spreadsheet would run. On by default.",
        ),
        "engine": (str, "ENGINE", "auto (Ray in a cluster), ray or local."),
        "config": (str, "FILE", "A job file with any of these, `run` and `data`. Flags win."),
    },
    "CSV": {
        "delimiter": (str, "C", "The separator. Found by default."),
        "quote": (str, "C", 'The mark around cells, or none. " by default.'),
        "escape": (str, "C", "The mark before a quote or separator inside a cell, such as \\."),
        "null": (list[str], "TEXT", "A cell that means no value, such as NULL. Repeats."),
        "skip_rows": (int, "N", "Lines to skip above the header."),
        "header": (bool, "", "Whether there is a header row."),
        "names": (str, "A,B", "Column names, for a file without a header."),
        "decimal": (str, "C", "The decimal mark."),
        "date_format": (str, "F", "Such as %d/%m/%Y."),
        "encoding": (str, "E", "Such as latin-1. UTF-8 by default."),
    },
}
_WITHOUT_OPPOSITE = {"resume": ["--resume"], "overwrite": ["--overwrite"]}  # no --no- form
_Data = Annotated[str | None, typer.Argument(help=_DATA_HELP, show_default=False)]
_Run = Annotated[str, typer.Argument(help=_RUN_HELP)]


def _command(*panels: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command whose `**flags` are those of `panels`."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        *parameters, _ = inspect.signature(function).parameters.values()
        for panel in panels:
            for name, (kind, placeholder, text) in _FLAGS[panel].items():
                option = typer.Option(
                    *_WITHOUT_OPPOSITE.get(name, ()),
                    help=text,
                    metavar=placeholder or None,
                    rich_help_panel=panel,
                )
                annotation: Any = Annotated[kind | None, option]
                keyword = inspect.Parameter.KEYWORD_ONLY
                parameters.append(
                    inspect.Parameter(name, keyword, default=None, annotation=annotation)
                )
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return app.command()(function)

    return register


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tabray {tabray.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


@_command("Table", "Split", "Run", "Machine", "CSV")
def profile(data: _Data = None, **flags: Any) -> None:
    """Show each column's kind, and the signs that favour a network. Trains nothing."""
    from tabray.report.findings import describe_signs, describe_table
    from tabray.workflows.profile import profile

    with stderr_progress() as say:
        findings = profile(_job(data, flags), say)
    print(printable(f"{describe_table(findings)}\n\n{describe_signs(findings)}"))


@_command("Table", "Split", "Training", "Run", "Machine", "CSV")
def fit(data: _Data = None, **flags: Any) -> None:
    """Train one network and CatBoost, compare them, and save the better."""
    _compare("fit", data, flags)


@_command("Table", "Split", "Training", "Search", "Run", "Machine", "CSV")
def search(data: _Data = None, **flags: Any) -> None:
    """Search each column's encoding for the best network, and compare it with CatBoost."""
    _compare("search", data, flags)


@_command("Prediction", "Machine", "CSV")
def predict(
    run: Annotated[str | None, typer.Argument(help=_RUN_HELP, show_default=False)] = None,
    data: _Data = None,
    **flags: Any,
) -> None:
    """Write one prediction for each row of DATA, in order."""
    from tabray.workflows.predict import make_prediction, predict

    given = _given({"run": run, "data": data, **flags})
    config = given.pop("config", None)
    with stderr_progress() as say:
        predict(make_prediction(given, config), say)


@_command("Machine", "CSV")
def evaluate(
    run: _Run,
    data: Annotated[str, typer.Argument(help=f"Rows with the target. {_DATA_HELP}")],
    **flags: Any,
) -> None:
    """Score a run's models on labelled rows."""
    from tabray.machine.hardware import Hardware, using
    from tabray.report.summary import describe_target
    from tabray.table.csv import CsvOptions
    from tabray.tuning.choices import validated
    from tabray.workflows.evaluate import evaluate

    hardware = validated(Hardware, _given({name: flags.pop(name) for name in _FLAGS["Machine"]}))
    csv = validated(CsvOptions, _given(flags))
    with using(hardware), stderr_progress() as say:
        results = evaluate(run, data, csv, lambda message: say(f"Warning: {message}"))
    print(printable("\n\n".join(describe_target(n, asdict(own)) for n, own in results.items())))


@_command("Split", "Training", "Run", "Machine", "CSV")
def update(
    run: _Run,
    data: Annotated[str, typer.Argument(help=f"Only the new rows. {_DATA_HELP}")],
    **flags: Any,
) -> None:
    """Fine-tune a run on new rows, into a new run."""
    with stderr_progress() as say:
        from tabray.workflows.update import update

        given = _given({"data": data, **flags})
        sets = given.pop("set", ())
        result = update(run, given, sets, say)
    _print_result(result, given.get("out", ""))


@app.command()
def embeddings(
    run: _Run,
    column: Annotated[str, typer.Option(metavar="COL", help="A column of ids.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A new .csv or .parquet file.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out.")] = False,
    escape_formulas: Annotated[
        bool, typer.Option(help=_FLAGS["Prediction"]["escape_formulas"][2], show_default=False)
    ] = True,
) -> None:
    """Write each id of a column as `key`, with its `vector`."""
    from tabray.workflows.export import export_embeddings

    with stderr_progress() as say:
        n_ids = export_embeddings(
            run, column, out, overwrite, escape_formulas, lambda text: say(f"Warning: {text}")
        )
        say(f"Wrote {n_ids:,} vectors to {out}")


@app.command()
def dashboard(
    run: Annotated[str, typer.Argument(help="The folder of a search, running or finished.")],
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")
    ] = 8080,
) -> None:
    """Show a search's trials in a browser on this machine, until Ctrl-C."""
    from tabray.workflows.dashboard import serve_dashboard

    serve_dashboard(run, port, lambda address: print(f"Dashboard: {address}", flush=True))


def _compare(command: str, data: str | None, flags: dict[str, Any]) -> None:
    with stderr_progress() as say:
        from tabray.workflows.fit import fit
        from tabray.workflows.search import search

        job = _job(data, flags)
        result = fit(job, say) if command == "fit" else search(job, say)
    _print_result(result, job.paths.out or "")


def _print_result(result: dict[str, Any], out: str) -> None:
    from tabray.report.summary import describe_result
    from tabray.storage import locate
    from tabray.workflows.run_folder import REPORT_FILE

    run = locate(out)
    print(printable(f"{describe_result(result, run / REPORT_FILE)}\nRun: {run}"))


def _job(data: str | None, flags: dict[str, Any]) -> "Job":
    from tabray.workflows.job import make_job

    given = _given({"data": data, **flags})
    config, sets = given.pop("config", None), given.pop("set", ())
    return make_job(given, config, sets)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in flags.items() if value is not None}
    if "names" in given:
        given["names"] = [name.strip() for name in given["names"].split(",")]
    return given


def main() -> None:
    try:
        for argument in sys.argv[1:]:  # Typer would repeat one that is out of place
            refuse_credentials(argument)
        with _stopping_as_on_ctrl_c(), plain_interrupts():
            app()
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    except SystemExit as stop:
        if stop.code != _INTERRUPTED:
            raise
        sys.exit("Interrupted.")
    except Exception as error:
        if is_out_of_memory(error):
            sys.exit(_OUT_OF_MEMORY)
        if is_out_of_disk(error):
            sys.exit("The disk is full. Make room, and give the same command again.")
        if not isinstance(error, InputError):
            raise
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)


@contextmanager
def _stopping_as_on_ctrl_c() -> Iterator[None]:
    """For `kill`, a scheduler's SIGTERM and a closed terminal, unless they are to be ignored."""

    def stop(_: int, frame: FrameType | None) -> None:
        on_ctrl_c = signal.getsignal(signal.SIGINT)  # a search has its own
        (on_ctrl_c if callable(on_ctrl_c) else signal.default_int_handler)(signal.SIGINT, frame)

    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


_INTERRUPTED = 130  # what Typer turns Ctrl-C into
_OUT_OF_MEMORY = (
    "There is not enough memory. Allow the command more, or use fewer --threads, rows or columns. "
    "In training, --set max_ids=N, categorical.dim=N and catboost.max_rows=N save memory too."
)
