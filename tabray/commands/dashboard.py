"""`tabray dashboard`: a search's trials in a browser, to read and never to change."""

import json
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from socketserver import ThreadingMixIn
from threading import Thread
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from tabray.errors import InputError
from tabray.pipeline.run_folder import REPORT_FILE, RunFolder
from tabray.storage import Location, locate, reaching
from tabray.tuning.journal import JOURNAL_FILE, open_journal

_HOST = "127.0.0.1"
_LOCAL_NAMES = (_HOST, "localhost")


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True  # a browser's idle connection must not hold up Ctrl-C

    @property
    def address(self) -> str:
        return f"http://{_HOST}:{self.server_port}/dashboard"

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignores a browser that hung up. The application's errors never get this far."""


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since the page asks for news every few seconds."""


_in_background: dict[str, _Server] = {}  # by run


def serve_dashboard(run: str, port: int, announce: Callable[[str], None]) -> None:
    """Serves until Ctrl-C. `announce` gets the address once it listens. Port 0 is any free one."""
    server = _listening(run, port)
    # Optuna warns of few trials each time that the page draws its importances.
    with server, suppress(KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
        announce(server.address)
        server.serve_forever()


def start_dashboard(run: str, port: int) -> str:
    """Serves from a thread, in place of the run's last such one, and returns the address."""
    if earlier := _in_background.pop(run, None):
        earlier.shutdown()
        earlier.server_close()
    server = _in_background[run] = _listening(run, port)
    Thread(target=server.serve_forever, name="tabray-dashboard", daemon=True).start()
    return server.address


def _listening(run: str, port: int) -> _Server:
    with reaching(run, "Check the address, and that you may read it."):
        journal = _find_journal(run)
    try:
        from optuna_dashboard import wsgi
    except ImportError as error:
        raise InputError(
            "The dashboard needs tabray's `dashboard` extra. Install it with "
            "`pip install optuna-dashboard`."
        ) from error
    application = _read_only(wsgi(open_journal(journal)))
    try:
        server = _Server((_HOST, port), _QuietHandler)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. "
            "Choose another with --port, or any free one with --port 0."
        ) from error
    server.set_app(application)
    return server


def _find_journal(run: str) -> Location:
    folder = RunFolder(locate(run))
    if not folder.path.is_dir():
        raise InputError(f"There is no folder {run}. Give the --out of a `tabray search`.")
    if (replacing := RunFolder(folder.path, replaces=True)).has_trials:
        folder = replacing
    if not (folder.trials / JOURNAL_FILE).is_file():
        advice = "A search has them once it has read its table; a fit has none."
        if (report := folder.path / REPORT_FILE).exists():
            advice = f"Only `tabray search` makes them. This run's report is {report}."
        raise InputError(f"{run} holds no trials. {advice}")
    return folder.trials / JOURNAL_FILE


def _read_only(application: WSGIApplication) -> WSGIApplication:
    """Refuses changes: optuna-dashboard has buttons that delete studies and end trials."""

    def guarded(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # A web page can point a name of its own at this machine, and then read what answers.
        if environ.get("HTTP_HOST", _HOST).partition(":")[0].lower() not in _LOCAL_NAMES:
            reason = f"Open the dashboard as {' or '.join(_LOCAL_NAMES)}."
        elif environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            reason = "tabray's dashboard is read-only."
        else:
            return application(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "application/json")])
        return [json.dumps({"reason": reason}).encode()]  # the page shows this field

    return guarded
