"""The check must be able to fail. Run with: python3 -m unittest discover -s models"""

import unittest

import numpy as np

from check import judge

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
