"""The model that learns from strokes."""

import numpy as np

from naive_student.estimators import strokes

KINDS = np.random.RandomState(0).randn(3, 16).astype(np.float16)
HALVES = KINDS[np.tile([0, 0, 1, 1], (4, 1))]
GREY = np.full((64, 64, 3), 128, np.uint8)


def painted(**rows):
    labels = np.full((64, 64), 255, np.uint8)
    for name, place in rows.items():
        labels[place] = int(name[1:])
    return labels


def test_tokens_tell_regions_apart_and_a_deleted_class_is_never_guessed():
    view = strokes.View(GREY, HALVES)
    samples = [view.samples(painted(c4=np.s_[:, 5], c9=np.s_[:, 58], c7=np.s_[:, 60]))]
    labels = strokes.StrokeModel(samples, [0, 4, 9]).guess(view).labels
    assert (labels[:, :26] == 4).all() and (labels[:, 38:] == 9).all()


def test_filters_find_a_thin_line_that_the_tokens_cannot_see():
    image, flat = np.full((256, 256, 3), 200, np.uint8), KINDS[np.zeros((4, 4), int)]
    image[40:43] = image[120:123] = image[:, 200:203] = 20
    view, labels = strokes.View(image, flat), np.full((256, 256), 255, np.uint8)
    labels[[41, 121], :190], labels[[10, 35, 47, 80, 115], :190] = 1, 0
    guess = strokes.StrokeModel([view.samples(labels)], [0, 1]).guess(view).labels
    assert guess[220, 201] == 1 and guess[220, 192] == guess[220, 100] == 0


def test_a_prior_stands_until_strokes_correct_it():
    view = strokes.View(GREY, HALVES, strokes.Prior([2], np.ones((4, 4, 1), np.float32)))
    assert (strokes.StrokeModel([], [2, 5], [2]).guess(view).labels == 2).all()
    samples = [view.samples(painted(c2=np.s_[:, 5], c5=np.s_[:, 58]))]
    assert strokes.StrokeModel(samples, [2, 5], [2]).guess(view).labels[32, [10, 54]].tolist() == [
        2,
        5,
    ]


def test_thinning_keeps_the_rare_class():
    ids = np.uint8([0] * 1000 + [1] * 5)
    kept = strokes.Samples(np.zeros((1005, 1)), ids, None).at_most(100).class_ids
    assert 90 <= len(kept) <= 100 and (kept == 1).sum() == 5
