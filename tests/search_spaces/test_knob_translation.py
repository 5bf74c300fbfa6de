"""Translation of knob overrides between kernels that have different names."""

from search_spaces.core.knob_translation import translate_overrides
from search_spaces.core.sketch import Knob


def test_subjects_nests_and_values_are_translated():
    knobs = [
        Knob("stage", "storage", ("none", "whole"), subject="left", nest="row_part"),
        Knob("order", "permutation", ("row,row_2", "row_2,row")),
        Knob("unroll", "unroll", (1, 2), subject="row_2"),
    ]
    overrides = {"stage_A_of_i_part": "whole", "order": "j,i", "unroll_j": 2, "unroll_i": 4}
    assert translate_overrides(overrides, ["i", "j", "A"], ["row", "row_2", "left"], knobs) == {
        "stage_left_of_row_part": "whole",
        "order": "row_2,row",
        "unroll_row_2": 2,
    }


def test_stem_that_equals_array_name_is_not_translated():
    knobs = [Knob("inner_order", "permutation", ("i,j", "j,i"), nest="j")]
    overrides = {"inner_order_of_j": "j,i"}
    source_names, names = ["i", "j", "order", "of"], ["i", "j", "A", "B"]
    assert translate_overrides(overrides, source_names, names, knobs) == overrides


def test_knobs_of_a_model_keep_their_names():
    knobs = [Knob("tile", "tile", (8, 16), subject="i", layer="conv_2")]
    assert translate_overrides({"tile_i_in_conv_2": 8}, [], [], knobs) == {"tile_i_in_conv_2": 8}
