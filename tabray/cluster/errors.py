"""Errors as they come back from Ray."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import BrokenBarrierError

from tabray.errors import InputError
from tabray.machine.shortages import is_out_of_disk, is_out_of_memory


@contextmanager
def plain_input_errors() -> Iterator[None]:
    """Raises a worker's InputError as it was, without the tracebacks that Ray wraps it in."""
    try:
        yield
    except Exception as error:
        for cause in _origins(error):
            if type(cause) is InputError:
                raise InputError(*cause.args) from None
        raise


def is_worth_retrying(error: BaseException) -> bool:
    """Whether a process, node or connection was lost. Anything else would only happen again."""
    return all(map(_is_loss, _origins(error)))


def _is_loss(error: BaseException) -> bool:
    from ray.exceptions import RayError
    from torch.distributed import DistError

    if isinstance(error, RayError) or type(error).__module__.startswith("ray.train."):
        return True  # such as a worker killed to free memory
    if is_out_of_disk(error) or is_out_of_memory(error):
        return False
    if isinstance(error, PermissionError) or "ACCESS_DENIED" in str(error):  # Arrow's word for S3's
        return False
    is_of_gloo = isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    return is_of_gloo or isinstance(error, OSError | EOFError | BrokenBarrierError | DistError)


def _origins(error: BaseException) -> list[BaseException]:
    """The errors inside all the wrappers of Ray's tasks, Ray Data, Ray Train and CatBoost."""
    inner = [getattr(error, name, None) for name in ("cause", "controller_failure", "_base_exc")]
    inner += getattr(error, "worker_failures", {}).values()
    if type(error).__module__.startswith("ray."):
        inner.append(error.__cause__)
    elif type(error).__name__ == "CatBoostError":  # around a callback's error
        inner.append(error.__context__)
    wrapped = [cause for cause in inner if isinstance(cause, BaseException)]
    return [origin for cause in wrapped for origin in _origins(cause)] or [error]
