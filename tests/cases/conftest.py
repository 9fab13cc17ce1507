import pytest

from tests.helpers import model_from_text, save_model


@pytest.fixture
def folder(tmp_path):
    """A case folder with a model from x to y, both float [1,3,2,4]."""
    model = model_from_text("g (float[1,3,2,4] x) => (float[1,3,2,4] y) { y = Relu (x) }")
    return save_model(model, tmp_path / "my café" / "model.onnx").parent


@pytest.fixture
def pair(tmp_path):
    """A case folder with two inputs and two outputs, named as TensorFlow and PyTorch name them."""
    graph = """g (float[1,4] "a:0", int64[1,2] ids) => (float[1,4] "/head/out", int64[1,2] same) {
        "/head/out" = Relu ("a:0")
        same = Identity (ids)
    }"""
    return save_model(model_from_text(graph), tmp_path / "pair" / "model.onnx").parent
