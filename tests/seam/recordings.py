"""What the real libtpu was handed, and what it answered, for the captures in `fixtures`.

A capture holds libtpu's output and each kernel's Mosaic module. The program around that
module is in `fixtures/compiler-inputs`. The key that the real run wrote into the capture
is a hash of them both, so neither can be changed to fit a new driver.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
INPUTS = FIXTURES / "compiler-inputs"
REFUSAL = "this test compiles nothing"
# These have run with the real libtpu. `DUMP` stands for the driver's folder.
FOLDERS = ["--xla_jf_dump_to=DUMP", "--xla_sc_dump_bundles_to=DUMP"]
ONLY_KERNELS = "--xla_jf_dump_only_matching_hlo=pallas*"
FORMATS = [
    "--xla_jf_dump_llo_text=true",
    "--xla_jf_dump_llo_proto=true",
    "--xla_mosaic_enable_llo_source_annotations=true",
    "--xla_xprof_register_llo_debug_info=true",
]
PASSES = "--xla_jf_dump_llo_pass_label_regex="
FLAGS = [*FORMATS, PASSES + "^(.*-)?(packed-bundles-post-ra|llo_module|pre-delay).*$"]
# Most captures were made with these, which choose the same files.
FIRST_FLAGS = [*FORMATS, PASSES + "^(packed-bundles-post-ra|llo_module|pre-delay.*)$"]


@dataclass(frozen=True)
class Recording:
    capture: str
    # Such as `kernels/0` or `programs/2`.
    name: str
    entry: dict
    manifest: dict

    @property
    def folder(self):
        return FIXTURES / "captures" / self.capture / self.name

    @property
    def kernel_folders(self):
        if self.name.startswith("kernels"):
            return [self.folder]
        return [self.folder.parents[1] / f"kernels/{n}" for n in self.entry["kernels"]]

    @property
    def input_file(self):
        return INPUTS / self.capture / f"{self.name.replace('/', '-')}.txt"

    def input(self):
        """A compile that failed left no files, so its input file has its Mosaic too."""
        text = self.input_file.read_text()
        if self.entry["error"]:
            return text
        return text + "".join(
            (it / "mlir.txt").read_text() for it in self.kernel_folders
        )

    def bodies(self):
        """The kernels as they were encoded for libtpu, which kept them in its output."""
        return encoded_kernels((self.folder / "hlo.txt").read_text())


def of_capture(capture):
    """Leaves out the kernels that JAX refused, and those that were part of a program."""
    manifest = json.loads(
        (FIXTURES / "captures" / capture / "manifest.json").read_text()
    )
    kind = "programs" if manifest.get("programs") else "kernels"
    return [
        Recording(capture, f"{kind}/{entry['number']}", entry, manifest)
        for entry in manifest[kind]
        if not (entry["error"] or {})
        .get("message", "")
        .startswith("NotImplementedError")
    ]


def captures():
    manifests = sorted(FIXTURES.glob("captures/*/manifest.json"))
    return [
        it.parent.name
        for it in manifests
        if "libtpu" in json.loads(it.read_text())["versions"]
    ]


def encoded_kernels(text):
    """Reads StableHLO, in which a quote is `\\22`, and HLO."""
    return re.findall(
        r'(?:body|debug_locations)": ?"([^"]*)', text.replace("\\22", '"')
    )


def keys_of(given, outline, versions):
    """Hashes an input in the two ways that the drivers which made the captures did."""

    def sha256(text):
        return hashlib.sha256(text.encode()).hexdigest()

    kernels = [[notes.code, notes.numbered_stacks()] for notes in given.kernels]
    program = given.module_text(has_locations=False)
    compiler = [None, [versions[name] for name in ("jax", "jaxlib", "libtpu")]]
    target = [
        given.topology,
        [device.id for device in given.devices],
        str(given.options),
    ]
    whole = sha256(json.dumps([kernels, program, target, FLAGS, *compiler]))
    alone = (
        sha256(
            json.dumps([code, program, stacks, given.topology, FIRST_FLAGS, *compiler])
        )
        for code, stacks in kernels
    )
    return {sha256(f"{whole} {outline}"), *alone}
