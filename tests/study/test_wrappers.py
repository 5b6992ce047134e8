"""A wrapper is a function of its own, whatever functools.wraps copies to it."""

import functools
import pickle
import types

import cloudpickle
import numba
import pytest

from simstudy import InputError, block_estimator, block_scenario
from simstudy.contract import block_form, runs_on_threads
from simstudy.methods.principal import er_joint
from simstudy.study.signature import read_signature


def inner(data, trim: float = 0.1, level=0.95, rng=None):
    return trim


def signature(function):
    return read_signature(function, "It", ("level", "rng", "estimands"))


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Proxy:
    def __init__(self, function):
        self.function = function

    def __getattr__(self, name):
        return getattr(self.function, name)

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


@pytest.mark.parametrize("mark", [block_estimator, block_scenario])
@pytest.mark.parametrize("threads", [False, True])
def test_only_the_marked_function_has_a_block_form(mark, threads):
    def block(data):
        return "block"

    def unrelated(data):
        return 0.0

    unrelated.block, unrelated.threads = block, True
    marked = mark(threads=threads)(block)
    assert block_form(marked) is block
    shipped, wrapper = pickle.loads(cloudpickle.dumps([marked, passing_on(marked)]))
    assert shipped is not marked
    assert (block_form(shipped)(None), runs_on_threads(shipped), runs_on_threads(marked)) == ("block", threads, threads)
    for other in (passing_on(marked), wrapper, types.MethodType(marked, 1), Proxy(marked), unrelated, block):
        assert (block_form(other), runs_on_threads(other)) == (None, False)


def test_a_wrapper_may_be_marked_itself():
    wrapper = passing_on(er_joint)
    marked = block_estimator(wrapper)
    assert (block_form(marked), runs_on_threads(marked), runs_on_threads(er_joint)) == (wrapper, False, True)


@pytest.mark.parametrize("wrapped", [inner, er_joint])
def test_a_wrapper_has_its_own_parameters(wrapped):
    @functools.wraps(wrapped)
    def closed(data, shrink=0.5, trim="auto"):
        return 0.0

    @functools.wraps(wrapped)
    def opened(data, shrink=0.5, trim="auto", **options):
        return 0.0

    own, theirs = {"shrink": 0.5, "trim": "auto"}, signature(wrapped)
    for function in (closed, passing_on(closed), functools.cache(closed), functools.partial(closed)):
        assert (signature(function).defaults, signature(function).supplied) == (own, ())
    assert signature(closed).check("trim", "none", "") == "none"
    assert (signature(opened).defaults, signature(opened).supplied) == (theirs.defaults | own, theirs.supplied)
    with pytest.raises(InputError, match="Did you mean 'shrink'"):
        signature(opened).check("shrinks", 1, "")


@pytest.mark.parametrize("wrap", [passing_on, functools.cache, numba.njit, block_estimator, block_scenario])
def test_a_wrapper_that_passes_everything_on_changes_nothing(wrap):
    assert signature(wrap(inner)) == signature(inner)


def test_methods_and_callable_objects():
    class Shrunk:
        def __init__(self):
            functools.update_wrapper(self, er_joint)

        def __call__(self, data, shrink=0.5):
            return 0.0

        @passing_on
        def method(self, data, trim=0.2):
            return 0.0

    assert signature(Shrunk()).defaults == {"shrink": 0.5}
    assert signature(Shrunk().method).defaults == {"trim": 0.2}
    assert signature(Proxy(er_joint)) == signature(er_joint)
