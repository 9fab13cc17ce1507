"""Made-up inputs for transformers and voices, whose inputs must agree with each other."""

import numpy as np
import pytest

from sdkdiff._core.errors import CaseError
from tests.cases.support import load
from tests.helpers import model_from_text, save_model


def made_up(tmp_path, inputs, body="(y) { y = Constant <value_int = 1> () }", **options):
    return load(save_model(model_from_text(f"g ({inputs}) => {body}"), tmp_path / "net.onnx"), **options)


@pytest.mark.parametrize("total", ['"past_length + 1"', '"past_length + length"', "total_length", "?", "length"])
@pytest.mark.parametrize("cache", ["batch,4,past_length,8", "2,batch,4,past_length,8", "?,4,?,8"])
def test_a_decoders_mask_and_positions_cover_its_cache(tmp_path, total, cache):
    inputs = f"""int64[batch,length] input_ids, float[{cache}] past_0, int64[batch,{total}] attention_mask,
        int64[batch,length] position_ids, bool[1] use_cache_branch"""
    first, second = made_up(tmp_path, inputs).inputs
    assert first["input_ids"].shape == (1, 1)
    assert first["past_0"].shape[-4:] == (1, 4, 16, 8)
    assert first["attention_mask"].tolist() == [[1] * 17]
    assert second["attention_mask"].tolist() == [[0] * 4 + [1] * 13]
    assert first["position_ids"].tolist() == [[16]]
    assert first["use_cache_branch"].all()


def test_the_mask_follows_the_sizes_that_the_user_gives(tmp_path):
    inputs = "int64[1,new] input_ids, float[1,4,old,8] past_0, int64[1,all] attention_mask, int64[1,new] position_ids"
    sample = made_up(tmp_path, inputs, shapes=("new=3", "old=5")).inputs[0]
    assert sample["attention_mask"].shape == (1, 8)
    assert sample["position_ids"].tolist() == [[5, 6, 7]]


def test_an_encoders_inputs_agree(tmp_path):
    inputs = "int64[b,n] ids, bool[b,n] key_padding_mask, float[b,1,n,n] mask, int64[b] input_lengths, int64 sr"
    sample = made_up(tmp_path, inputs.replace("[b", "[batch")).inputs[0]
    assert sample["ids"].shape == (1, 16)
    assert sample["mask"].shape == (1, 1, 16, 16)
    assert not sample["key_padding_mask"].any()
    assert (sample["input_lengths"].tolist(), sample["sr"]) == ([16], 16_000)


def test_only_the_scale_of_random_noise_is_zeroed(checker, tmp_path):
    body = """(float[8] y) <int64 at = {2}> {
        noise = RandomNormalLike (x)  shaped = Mul (noise, x)
        scale = Gather (scales, at)  scaled = Mul (shaped, scale)  y = Add (x, scaled)
    }"""
    case = made_up(tmp_path, "float[8] x, float[3] scales", body)
    assert case.inputs[0]["scales"].tolist() == [1, 1, 0]
    assert np.all(case.inputs[0]["x"])
    assert checker.reference.repeats(case)


def test_inputs_that_do_not_suit_name_the_flags(checker, tmp_path):
    case = made_up(tmp_path, "float[N] x", "(y) <int64[2] to = {3, 5}> { y = Reshape (x, to) }")
    with pytest.raises(CaseError, match=r"made up.*--inputs.*--shape"):
        checker.reference.outputs(case)
