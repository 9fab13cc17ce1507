"""The profile format: everything about a toolchain version that is data."""

from typing import Any, Literal, Self

from pydantic import model_validator

from sdkdiff._core.numerics import Precision, RangeRule
from sdkdiff._core.textfiles import Schema
from sdkdiff._toolchains.options import ARTEFACT_OPTIONS, Form, Option, OptionValue

PROFILE_FORMAT = 1


class Program(Schema):
    """Something that an SDK needs and pip cannot install. One copy from conda-forge serves every release."""

    package: str
    """As conda-forge names it, with its version: `dotnet-runtime=7`."""
    variable: str
    """The environment variable by which the SDK finds it."""
    folder: str = ""
    """Where in the conda prefix that variable points."""
    size_mb: int = 0


class Importer(Schema):
    """What an SDK needs besides to take a model in one form. It gets an environment of its own, on first use."""

    name: str
    python: str = ""
    """If it narrows the choice."""
    packages: tuple[str, ...] = ()
    size_mb: int = 0
    """Of that whole environment."""
    environment: dict[str, str] = {}


class Install(Schema):
    """How to build an environment for one release. `{version}` stands for that release."""

    python: str = ">=3.11"
    packages: tuple[str, ...] = ()
    packages_without_dependencies: tuple[str, ...] = ()
    conda_forge_python: str = ""
    """The version to take from conda-forge when no Python here fits. Without one, uv downloads a Python."""
    programs: tuple[Program, ...] = ()
    size_mb: int = 0
    """Roughly what it takes on disk, without `programs`. It is said before the download starts."""
    brings: str = ""
    """What makes it larger than the SDK alone, to be said with its size."""
    shown: tuple[str, ...] = ()
    """Pinned packages that reports give beside the toolchain's name, since a user's install may have others."""


class DeclaredNumerics(Schema):
    """The fields of `Numerics` that are known before a run. Options called `precision` and `ranges` override them."""

    precision: Precision = Precision.FLOAT32
    ranges: tuple[RangeRule, ...] = (RangeRule.MINMAX,)
    percentile: float = 99.99
    min_range: float = 0.0
    bias_bits: int = 32
    bias_scale: Literal["accumulator", "own"] = "accumulator"
    uses_encodings: bool = False


class PrecisionOption(Schema):
    """The option that selects the precision, if it is not called `precision`, and what each value means."""

    name: str
    values: dict[str, Precision]


class Widening(Schema):
    """What `repair` needs to know to rank and list layers. A wrong value costs compiles, since a run proves all."""

    to: Precision = Precision.INT16
    """What a layer that `widen_nodes` lists computes in."""
    is_reported: bool = True
    """The driver says which nodes came out wide."""
    inputs: bool = False
    """The list may name the model's inputs."""
    constants: bool = False
    """It must name the constant of a wide Add, Sub, Mul or Div too."""
    per_channel: bool = False
    """The other layers' weights have a scale for each channel."""
    folds: bool = True
    """A BatchNormalization, factor or bias goes into the layer before it, with nothing rounded in between."""


class Diagnosis(Schema):
    """The knobs that `explain` and `repair` may turn. Each is an option of the profile, and none tells of a fault."""

    host_only: dict[str, OptionValue] = {}
    """The options that keep every node off the accelerator."""
    deny_types: str = ""
    """The list option that moves operator types to the host."""
    deny_nodes: str = ""
    """The list option that moves named nodes to the host."""
    widen_nodes: str = ""
    """The list option that gives 16 bits to the layers whose output tensors it names."""
    widening: Widening = Widening()
    optimization: str = ""
    """The option whose choices are optimisation levels, from none to most."""
    disable_passes: str = ""
    """The list option that turns optimiser passes off."""
    passes: tuple[str, ...] = ()
    calibration: tuple[dict[str, OptionValue], ...] = ()
    """Other ways to calibrate, each a set of options."""
    unclipped: dict[str, OptionValue] = {}
    """The options that make calibration keep whole ranges, where it otherwise clips by a rule that no budget has."""
    worth_trying: dict[str, tuple[OptionValue, ...]] = {}


class Profile(Schema):
    """One release of one toolchain, with `extends` and `[[when]]` already applied."""

    format: int = PROFILE_FORMAT
    name: str
    version: str = ""
    """Empty for a toolchain that has no releases, or whose release is whatever its host holds."""
    releases: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    options_of: str = ""
    """The toolchain that it stands in for. Of a case's options for that one, it takes those that it has."""
    description: str = ""
    driver: str
    """A built-in driver's name, or the path of a `.py` file."""
    form: Form | tuple[Form, ...] = "onnx"
    """How the driver takes the model. Of several, it gets the first that the case has."""
    importers: dict[Form, Importer] = {}
    converter: str = ""
    """The toolchain that turns an ONNX case into a `.tflite` file for it. The option of that name gives its release."""
    reads_nodes: bool = True
    """False saves describing the graph to a driver that takes the model as it is."""
    artefact: str | tuple[str, ...] = ()
    """The files or folder that `compile` writes and a device loads. Naming them says that they suffice for `load`."""
    compile_only: bool = False
    """It runs nothing, so it has placement and estimates but no outputs."""
    simulated: bool = False
    """It runs in a simulator, whose wall time says nothing about the chip."""
    emulated: bool = False
    caveat: str = ""
    """A limit on what its results show, repeated in listings and reports."""
    isolated: bool = False
    """Every run is a new process anyway, so no case can damage the next."""
    cacheable: bool = True
    """False: cache only under a version. Written as true: cache even what sdkdiff cannot fully know."""
    takes_any_model: bool = True
    """It can run models that sdkdiff makes, such as subgraphs of a case."""
    open_options: bool | Literal["warn"] = False
    """Options that are not declared are passed on as text. With `warn`, each run says so."""
    longest_name: int | None = None
    """Of an input or output of a `.tflite` model. In a part, longer ones are cut short."""
    max_ir: int | None = None
    """The newest ONNX IR version that it loads, where that is known."""
    max_opset: int | None = None
    """The newest version of the default operator set that it loads, where that is known."""
    install: Install | None = None
    options: dict[str, Option] = {}
    set: dict[str, Any] = {}
    """Options pinned by the profile, as if they had been typed."""
    sweep: dict[str, tuple[OptionValue, ...]] = {}
    numerics: DeclaredNumerics = DeclaredNumerics()
    precision_option: PrecisionOption | None = None
    diagnosis: Diagnosis = Diagnosis()
    environment: dict[str, str] = {}
    """Environment variables for the worker."""
    settings: dict[str, Any] = {}
    """Handed to the driver as it is. An emulated profile keeps its operator table and errata here."""

    @property
    def forms(self) -> tuple[Form, ...]:
        return (self.form,) if isinstance(self.form, str) else self.form

    @property
    def known_as(self) -> tuple[str, ...]:
        """To a case's `[options.NAME]`. Of two, the later wins."""
        return tuple(dict.fromkeys((self.options_of or self.driver, self.name)))

    @property
    def artefact_names(self) -> tuple[str, ...]:
        return (self.artefact,) if isinstance(self.artefact, str) else self.artefact

    @model_validator(mode="before")
    @classmethod
    def _with_artefact_options(cls, table: Any) -> Any:
        if isinstance(table, dict) and table.get("artefact") and isinstance(table.get("options", {}), dict):
            return {**table, "options": {**table.get("options", {}), **ARTEFACT_OPTIONS}}
        return table

    @model_validator(mode="after")
    def _refers_to_its_own_options(self) -> Self:
        knobs = self.diagnosis
        named = [knobs.deny_types, knobs.deny_nodes, knobs.widen_nodes, knobs.optimization, knobs.disable_passes]
        named += [
            self.converter,
            *knobs.host_only,
            *knobs.worth_trying,
            *knobs.unclipped,
            *(key for way in knobs.calibration for key in way),
            *self.sweep,
            *(other for option in self.options.values() for other in option.ignored_with),
        ]
        named += [self.precision_option.name] if self.precision_option else []
        spelt = {
            spelling
            for name, option in self.options.items()
            for spelling in (name, option.vendor, *option.aliases, *option.members)
        }
        for name in named:
            if name and name not in spelt and not self.open_options:
                raise ValueError(f"it names {name!r}, which is not one of its options")
        return self
