"""Making bundles and looking into them."""

import io
import zipfile

from sdkdiff._bundle.bundle import make_bundle
from sdkdiff._bundle.consent import Consent
from sdkdiff._reduce.reduce import find_target, keep_whole, reduce_case
from sdkdiff._toolchains.toolchain import parse_toolchain

NO_CONSENT = Consent()


def bundled(checker, sides, case, path, consent=NO_CONSENT, whole=False):
    toolchains = [parse_toolchain(side) if isinstance(side, str) else side for side in sides]
    target = find_target(checker, toolchains, case, None)
    reduction = keep_whole(target) if whole else reduce_case(target)
    make_bundle(checker, target, reduction, consent, path)
    return path


def members(source):
    """Every file, with those in .npz files unpacked too."""
    with zipfile.ZipFile(source) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    for name in [name for name in files if name.endswith(".npz")]:
        files.update({f"{name}/{inner}": data for inner, data in members(io.BytesIO(files[name])).items()})
    return files


def everything(path):
    return b"\n".join(name.encode() + b"\n" + data for name, data in members(path).items())
