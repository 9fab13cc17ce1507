"""Profiles: the shipped ones, and those that users write."""

import contextlib

import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sdkdiff._core.errors import UsageError
from sdkdiff._toolchains import catalogue
from sdkdiff._toolchains.profile import Profile
from sdkdiff._toolchains.sweeps import variants
from sdkdiff._toolchains.toolchain import find_profile, parse_toolchain


@pytest.fixture
def profile(tmp_path):
    def parse(text, rest=""):
        (tmp_path / "my sdk.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return parse_toolchain(f"{tmp_path / 'my sdk.toml'}{rest}")

    return parse


@pytest.mark.parametrize("name", catalogue.names())
def test_shipped_profiles_load_at_every_release_and_explain_their_options(name):
    for release in catalogue.releases(name) or [None]:
        options = catalogue.shipped_profile(name, release).options
        assert [key for key, option in options.items() if not option.help] == []


@pytest.mark.parametrize(
    ("release", "ceilings"),
    [("1.16.3", (9, 19)), ("1.17.0", (9, 20)), ("1.20.1", (10, 21)), ("1.23.2", (11, 23)), ("1.31.1", (13, 26))],
)
def test_when_clauses_give_each_release_its_ceilings(release, ceilings):
    found = find_profile(f"onnxruntime@{release}")
    assert (found.max_ir, found.max_opset) == ceilings


def test_a_profile_extends_a_release_and_pins_options(profile):
    toolchain = profile('extends = "v9.1"\n[set]\nadd_data_ops = 3\ndeny_list = "Add, Mul"', ":tensor_bits=16")
    assert (toolchain.version, toolchain.emulated) == ("9.1", True)
    assert toolchain.pinned == {"add_data_convert_ops": 3, "deny_list": ("Add", "Mul"), "tensor_bits": 16}
    assert [variant.name for variant in variants([toolchain])] == [""]


def test_a_profile_that_extends_an_sdk_has_all_its_releases(profile):
    old = profile('extends = "onnxruntime"\nset.optimization = "basic"').at_version("1.16.3")
    assert old.profile.install.packages == ("numpy<2",)
    assert old.options["optimization"] == "basic"


def test_paths_in_a_profile_are_relative_to_it(profile, tmp_path):
    (tmp_path / "ti").mkdir()
    (tmp_path / "ti" / "options.yaml").write_text("tensor_bits: 16\naccuracy_level: 9")
    toolchain = profile("extends = 'v9.1'\n[set]\noptions_file = 'ti\\options.yaml'\naccuracy_level = 0")
    assert toolchain.pinned == {"tensor_bits": 16, "accuracy_level": 0}
    assert profile("extends = 'recorded'\nset.dir = 'ti'").options["dir"] == str(tmp_path / "ti")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_profile_saved_on_windows_reads_the_same(profile, encoding):
    text = 'extends = "command" \r\n\r\n[set]\r\nrun = "café a,b"\r\n'
    assert profile(text.encode(encoding)).options["run"] == "café a,b"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("driver = ", "not valid TOML"),
        ("", "driver: Field required"),
        ('format = 2\nextends = "qnn"', "Upgrade sdkdiff"),
        ('extends = "qnm"', "extends: unknown toolchain 'qnm'. Did you mean qnn?"),
        ('extends = "my sdk.toml"', "in a circle"),
        ('extends = "qnn"\ndescripton = "x"', "unknown key descripton. Did you mean description?"),
        ('extends = "qnn"\nset.precison = "int8"', "Did you mean precision?"),
        ('extends = "qnn"\n[[when]]\ncaveat = "x"', "needs a range"),
        ('extends = "qnn"\nwhen = 1', "needs a range"),
        ('extends = "qnn"\nversion = 2.10', "in quotes"),
        ('extends = "qnn"\noptions.precision.default = "int4"', "precision cannot be 'int4'"),
        ('extends = "qnn"\ndiagnosis.deny_types = "skip"', "'skip', which is not one of its options"),
        ('extends = "qnn"\nsweep.speed = [1]', "'speed', which is not one of its options"),
        ('extends = "tidl"\noptions.tensor_bits.choices = [4, 8]\nset.tensor_bits = 4', "what tensor_bits=4 means"),
    ],
)
def test_a_bad_profile_gets_one_line_that_names_it(profile, text, message):
    with pytest.raises(UsageError) as raised:
        profile(text)
    assert message in str(raised.value)
    assert "my sdk.toml" in str(raised.value)
    assert "\n" not in str(raised.value)


_keys = st.sampled_from(
    [*Profile.model_fields, "extends", "when", "versions", "precision", "type", "default", "values"]
)
_values = st.recursive(
    st.sampled_from(["qnn", "command", "int", "list", "1.0", ">=1", "x.py", "", 0, 1, 2.5, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck))
@given(
    base=st.sampled_from([{"extends": "qnn"}, {"driver": "x.py"}]), table=st.dictionaries(_keys, _values, max_size=2)
)
def test_any_table_is_a_usable_profile_or_a_usage_error(profile, base, table):
    with contextlib.suppress(UsageError):
        toolchain = profile(tomli_w.dumps({**base, **table}))
        assert toolchain.numerics.precision
        assert all(variant.sides for variant in variants([toolchain]))
