"""A Ray Serve application that answers JSON rows with a run's predictions, or users with lists."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

import pyarrow as pa
import ray
from pydantic import Field, TypeAdapter, ValidationError
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from tabray.cluster.batching import Rows, predict_together
from tabray.cluster.gpus import hiding_others_gpus
from tabray.config.overrides import validated
from tabray.errors import InputError
from tabray.features.pretrained import with_model
from tabray.models.predictor import Predictor
from tabray.models.recommenders.choice import recommender_for
from tabray.models.recommenders.recommender import ListOptions, Recommender
from tabray.models.saved import SavedModel
from tabray.models.unseen import UnseenValues

MAX_BYTES, MAX_ROWS, MAX_KEYS = 16 << 20, 10_000, 20_000
_MAX_LISTED = 100_000  # items that one request may list, or score
_BATCHED_BYTES = 32 << 10  # a larger request gets a thread of its own, so that none waits for it
_MOST_ONGOING, _MOST_QUEUED = 64, 100  # requests
_OF_LISTS = ("k", "items", "include_seen", "exact")

_Cell = bool | int | float | str | None
_Row = Annotated[dict[str, _Cell | list[_Cell]], Field(max_length=MAX_KEYS)]
_ANY_JSON: TypeAdapter[Any] = TypeAdapter(Any)
_ROWS: TypeAdapter[list[Any]] = TypeAdapter(Annotated[list[_Row], Field(fail_fast=True)])
_FORM = "Send one row as a JSON object, or a list of them. A cell is a value, or a list of values."


class _Sent(NamedTuple):
    rows: Rows
    is_list: bool  # or one row, which is answered with one


class Predictions:
    """The HTTP endpoint of one model of a run."""

    def __init__(self, run: str, model: str, lists: Mapping[str, Any] | None = None) -> None:
        """`lists` are the arguments about recommending, which a run on a log always does."""
        if ray.is_initialized() and ray.get_runtime_context().get_actor_id():  # it is a replica
            os.environ.update(hiding_others_gpus())
        saved, warn = SavedModel(run), logging.getLogger("ray.serve").warning
        lists = dict(lists or {})
        self._predictor: Predictor | Recommender
        self._most_rows = MAX_ROWS
        # Lists are not batched, since a batch's answers are told apart by one row for each row.
        self._is_lists = bool(lists or saved.manifest.lists)
        if self._is_lists:
            items = lists.pop("items", None)
            options = validated(ListOptions, lists | {"model": model})
            self._predictor = recommender_for(saved, options, None, items, warn)(saved, warn=warn)
            is_log = saved.manifest.lists is not None  # or each candidate is a row to score
            n_each = options.k if is_log else len(self._predictor.ids)
            self._most_rows = min(MAX_ROWS, max(1, _MAX_LISTED // n_each))
        else:
            self._predictor = Predictor(saved, model, (), warn)
        self._predictor.load()
        for column in saved.profile.fields.columns:
            if column.model:
                with_model(column, column.model)  # or the first caller would be blamed for it
        self._pictures = [c.name for c in saved.profile.fields.columns if c.kind == "image"]

    async def __call__(self, request: Request) -> JSONResponse:
        if request.method != "POST":
            return JSONResponse({"error": f"Use POST. {_FORM}"}, 405, {"Allow": "POST"})
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BYTES:
                return _refusal(413, f"The request is over {MAX_BYTES >> 20} MB. Send fewer rows.")
        if self._is_lists or len(body) > _BATCHED_BYTES:
            return await asyncio.to_thread(self._respond, body)
        if isinstance(response := await self._respond_in_a_batch(body), Exception):
            raise response
        return response

    @serve.batch(max_batch_size=_MOST_ONGOING, batch_wait_timeout_s=0)
    async def _respond_in_a_batch(self, bodies: list[bytearray]) -> list[JSONResponse | Exception]:
        """Takes the requests that came while the last batch was answered, and waits for no more."""
        return await asyncio.to_thread(self._respond_to_all, bodies)

    def _respond_to_all(self, bodies: Sequence[bytearray]) -> list[JSONResponse | Exception]:
        """Each one's response, or the unforeseen error that is that caller's alone."""
        requests = [self._read(body) for body in bodies]
        rows = [each.rows if isinstance(each, _Sent) else [] for each in requests]
        # A warning of unseen ids is about one caller's table, so a batch's counts are dropped.
        predicted = predict_together(rows, partial(self._predict, unseen=UnseenValues()))
        responses: list[JSONResponse | Exception] = []
        for request, predictions in zip(requests, predicted, strict=True):
            try:
                responses.append(self._answer(request, predictions))
            except Exception as error:
                responses.append(error)
        return responses

    def _respond(self, body: bytearray) -> JSONResponse:
        return self._answer(self._read(body))

    def _read(self, body: bytearray) -> _Sent | JSONResponse:
        """The request's rows, or its refusal."""
        try:
            sent = _ANY_JSON.validate_json(body)
            rows = sent if isinstance(sent, list) else [sent]
            if len(rows) > (most := self._most_rows):
                message = f"The request has {len(rows):,} rows; {most:,} is the most."
                return _refusal(413, message)
            return _Sent(_ROWS.validate_python(rows, strict=True), isinstance(sent, list))
        except ValidationError as error:
            problem = error.errors()[0]
            row, *keys = problem["loc"] or (None,)
            where = "" if row is None else f"Row {int(row) + 1}"
            where += f', column "{keys[0]:.80}"' if keys else ""
            return _refusal(400, f"{where + ' is malformed' if where else problem['msg']}. {_FORM}")

    def _answer(self, sent: _Sent | JSONResponse, predictions: Rows | None = None) -> JSONResponse:
        if isinstance(sent, JSONResponse):
            return sent
        try:
            predictions = predictions or self._predict(sent.rows)
        except InputError as error:
            return _refusal(422, str(error))
        return JSONResponse(predictions if sent.is_list or self._is_lists else predictions[0])

    def _predict(self, rows: Rows, unseen: UnseenValues | None = None) -> Rows:
        table = self._predictor.open(rows)
        # A caller must not make the server open its own files.
        for name in set(self._pictures) & set(table.schema.names):
            cells = (c for p in table.pieces for b in p.read([name]) for c in b[name].to_pylist())
            if any(cell and not str(cell).startswith("data:") for cell in cells):
                raise InputError(f'Send each picture in "{name}" as a data: URI, not as a path.')
        return pa.concat_tables(self._predictor.stream(table, unseen)).to_pylist()


def application(arguments: Mapping[str, str]) -> serve.Application:
    """Builds the application from the arguments `run` and `model`, as for `tabray predict`.

    To recommend, it also takes `k`, `items`, `include_seen` and `exact`.
    """
    if "run" not in arguments or set(arguments) - {"run", "model", *_OF_LISTS}:
        raise InputError(
            f"The arguments are run and model, and to recommend {', '.join(_OF_LISTS)}, but it got "
            f"{', '.join(arguments) or 'none'}."
        )
    lists = {key: value for key, value in arguments.items() if key in _OF_LISTS}
    deployment: Any = serve.deployment(
        Predictions, max_ongoing_requests=_MOST_ONGOING, max_queued_requests=_MOST_QUEUED
    )
    return deployment.bind(arguments["run"], arguments.get("model", "best"), lists)


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)
