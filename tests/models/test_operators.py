"""The checks of operators must be able to fail, and must draw the same graph twice."""

import os
import unittest

import numpy as np

import bounds
import cases
import graphs
import regressions
import workers
from entries import Run


def _run(signature: str, nodes: str, inputs: str) -> Run:
    [case] = cases.parse(f"case test\nmain {signature} {{ {nodes} }}\nrun <{inputs}>\n")
    return case.runs()[0]


class Bounds(unittest.TestCase):
    def test_a_moved_element_must_be_equal(self) -> None:
        run = _run("(float[2] x) => (float[2] y)", "y = Neg(x)", "float[2] x = {1, nan}")
        run.check([np.array([-1, np.nan], np.float32)])
        for wrong in [-1.0000001, np.nan], [-1, 0], [np.nan, np.nan], [[-1, np.nan]]:
            self.assertRaises(AssertionError, run.check, [np.array(wrong, np.float32)])

    def test_a_large_integer_and_its_type_must_be_equal(self) -> None:
        run = _run("(int64 x) => (int64 y)", "y = Abs(x)", f"int64 x = {{{2**60}}}")
        run.check([np.array(2**60)])
        for wrong in np.array(2**60 + 1), np.array(2**60, np.uint64):
            self.assertRaises(AssertionError, run.check, [wrong])

    def test_only_a_sum_that_cancels_gets_room(self) -> None:
        signature, nodes = "(float[2,2] x, float[2] w) => (float[2] y)", "y = MatMul(x, w)"
        run = _run(signature, nodes, "float[2,2] x = {1000, -999, 0.5, 0.5}, float[2] w = {1, 1}")
        run.check([np.array([1.0001, 1], np.float32)])
        self.assertRaises(AssertionError, run.check, [np.array([1, 1.0001], np.float32)])

    def test_a_result_that_rounding_decides_is_not_used(self) -> None:
        signature, nodes = "(float x) => (float y)", "root = Sqrt(x) y = Floor(root)"
        _run(signature, nodes, "float x = {5}").check([np.array(2, np.float32)])
        self.assertRaises(bounds.Unstable, _run, signature, nodes, "float x = {4}")


class Texts(unittest.TestCase):
    def test_a_graph_is_repeatable_and_survives_as_text(self) -> None:
        recipes = graphs.recipes([])
        for number in range(10):
            case = graphs.draw(1, number, recipes)
            self.assertEqual(case.text(), graphs.draw(1, number, recipes).text())
            [read] = cases.parse(case.text())
            for given, run in zip(read.inputs, case.runs(), strict=True):
                run.check([known.array for known in bounds.expect(read.model, given.feeds)])

    def test_no_two_regression_cases_share_a_name(self) -> None:
        names = [case.name for case in cases.parse(regressions.FILE.read_text())]
        self.assertCountEqual(names, set(names))


class Workers(unittest.TestCase):
    def test_a_crash_ends_only_its_task(self) -> None:
        answers = dict(workers.each(lambda n: os._exit(3) if n == 1 else n, range(3), jobs=2))
        self.assertEqual(answers, {0: 0, 1: workers.Crash("status 3: "), 2: 2})
