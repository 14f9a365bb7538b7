"""Motion derivatives and the displacement field's solver, against finite differences and dense algebra."""

import numpy as np
import pytest

from burstsharp.estimation.displacement_field import add_displacement, refine_field
from burstsharp.geometry import Box, MotionBasis, transform_points
from burstsharp.imaging.sampling import SampleCoordinates, predict_samples
from burstsharp.registration.gauss_newton import (
    build_motion_equations,
    compute_cell_centers,
    compute_cell_moments,
)


def evaluate_scene(x, y):
    return np.sin(0.05 * x + 0.02 * y) + 0.5 * np.cos(0.06 * y - 0.03 * x)


def test_normal_equations_match_finite_difference_jacobian():
    rng, shape, scale, gain, offset = np.random.default_rng(0), (20, 24), 4, 1.2, 0.1
    homography = np.array([[1.01, 0.03, 4.2], [-0.02, 0.98, 3.6], [3e-4, -2e-4, 1]])
    basis, positions = MotionBasis(Box(2, 1, 30, 26)), compute_cell_centers(shape, cell_size=1)

    def predict_values(parameters):
        warped = transform_points(basis.build_homography(parameters) @ homography, positions)
        x, y = scale * warped.reshape(-1, 2).T
        return (gain + parameters[8]) * evaluate_scene(x, y) + offset + parameters[9]

    noiseless = predict_values(np.zeros(10))
    values = (noiseless + rng.normal(0, 0.2, noiseless.size)).astype(np.float32)
    weight = rng.random(noiseless.size).astype(np.float32)
    derivatives = [(predict_values(1e-5 * unit) - predict_values(-1e-5 * unit)) / 2e-5 for unit in np.eye(10)]
    rows = np.stack([*derivatives, values - noiseless], 1)
    expected = rows.T @ (weight[:, None] * rows)

    planes = evaluate_scene(np.arange(130), np.arange(110)[:, None]).astype(np.float32)[None]
    coordinates = SampleCoordinates.from_homography(np.diag([scale, scale, 1]) @ homography, shape)
    prediction = predict_samples(planes, coordinates, 1)
    moments = compute_cell_moments(
        prediction, values.reshape(*shape, 1), weight.reshape(shape), gain, offset, scale, cell_size=1
    )
    actual = build_motion_equations(
        moments, np.ones(shape, np.float32), basis.to_normalized @ homography, cell_size=1
    )
    norms = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(actual / norms, expected / norms, atol=3e-3)


def test_extract_parameters_inverts_build_homography_at_any_scale():
    basis, parameters = MotionBasis(Box(10, 20, 300, 200)), np.random.default_rng(1).normal(0, 3, 8)
    actual = basis.extract_parameters(7 * basis.build_homography(parameters))
    np.testing.assert_allclose(actual, parameters, atol=1e-9)


def test_field_step_matches_dense_solution():
    rng, (row_count, column_count), smoothness_weight = np.random.default_rng(2), (4, 5), 30.0
    jacobians = rng.normal(size=(row_count, column_count, 9, 5)) * [4, 4, 1, 1, 1]
    moments = (jacobians.transpose(0, 1, 3, 2) @ jacobians).astype(np.float32)
    matrix = np.zeros((row_count, column_count, 2, row_count, column_count, 2))
    edge_block = smoothness_weight * np.eye(2)
    for row, column in np.ndindex(row_count, column_count):
        cell = row, column
        matrix[*cell, :, *cell] += moments[*cell, :2, :2] + np.eye(2)
        for neighbor in ((row + 1, column), (row, column + 1)):
            if neighbor[0] < row_count and neighbor[1] < column_count:
                for first, second in ((cell, neighbor), (neighbor, cell)):
                    matrix[*first, :, *first] += edge_block
                    matrix[*first, :, *second] -= edge_block
    expected = np.linalg.solve(matrix.reshape(row_count * column_count * 2, -1), moments[..., :2, 4].ravel())
    actual = refine_field(moments, np.zeros((row_count, column_count, 2), np.float32), smoothness_weight)
    np.testing.assert_allclose(actual.ravel(), expected, atol=2e-4)


def test_field_is_interpolated_within_an_object_but_not_across_a_discontinuity():
    field = np.zeros((3, 6, 2), np.float32)
    field[..., 0] = [0, 0.2, 0.4, 5, 5, 5]
    coordinates, scale = SampleCoordinates.from_homography(np.eye(3), (12, 24)), 2
    add_displacement(coordinates, field, scale)
    displacements = (coordinates.x[5] - np.arange(24)) / scale
    assert displacements[2:10] == pytest.approx(0.05 * (np.arange(2, 10) - 1.5), abs=1e-5)
    assert displacements[11:13] == pytest.approx([0.4, 5], abs=1e-5)
