"""The check must be able to fail. Run with: python3 -m unittest discover -s models"""

import unittest

import numpy as np

from check import MODELS, judge, judge_all

EXPECTED = np.array([[[1, 0], [1, 0]]], np.float32)


class Bounds(unittest.TestCase):
    def passes(self, first_row: list[float], is_int8: bool) -> bool:
        return judge(np.array([[first_row, [1, 0]]], np.float32), EXPECTED, is_int8)[0]

    def test_one_element_decides_f32(self) -> None:
        self.assertTrue(self.passes([1, 0.0009], is_int8=False))
        self.assertFalse(self.passes([1, -0.0011], is_int8=False))

    def test_the_pooled_angle_decides_int8(self) -> None:
        self.assertTrue(self.passes([1, 0.28], is_int8=True))
        self.assertFalse(self.passes([1, 0.29], is_int8=True))

    def test_nan_and_a_shape_that_would_broadcast_fail(self) -> None:
        for is_int8 in (False, True):
            self.assertFalse(self.passes([1, np.nan], is_int8))
            self.assertFalse(judge(EXPECTED[:, :1], EXPECTED, is_int8)[0])

    def test_float16_has_its_own_bound(self) -> None:
        expected = EXPECTED.astype(np.float16)
        self.assertTrue(judge(expected + np.float16(0.07), expected, is_int8=False)[0])
        self.assertFalse(judge(expected + np.float16(0.09), expected, is_int8=False)[0])

    def test_a_wrong_cache_fails(self) -> None:
        verdict = judge_all([EXPECTED, EXPECTED + 1], [EXPECTED, EXPECTED], MODELS["smollm"])
        self.assertEqual(verdict, (False, "error 1.0e+00 in output 1"))
