"""What a build of llama.cpp can do. It changes both memory and speed."""

import zlib
from dataclasses import dataclass


@dataclass(frozen=True)
class FasterBuild:
    """A build that would suit this computer better than the one in use."""

    name: str  # such as "the CUDA build"
    obstacle: str  # why it is not in use, as a sentence
    remedy: str
    button: str
    page: str = ""  # the web page that the button opens, where installing would not help yet

    @property
    def is_cuda(self) -> bool:
        return "CUDA" in self.name


@dataclass(frozen=True)
class EngineTraits:
    """The defaults describe a current official release."""

    flags: frozenset[str] | None = None  # None where no engine was asked
    blas: bool = False  # a BLAS back end takes the prompt work on layers in RAM away from the GPU
    cpu_features: frozenset[str] | None = None
    dry_run: bool = False  # it can say what a load would take, and said so truly of the probe model
    accelerate: bool = False  # that back end is Apple's, which every official build for a Mac has
    all_logits: bool = False  # it reserves logits for a whole micro-batch, not only for the tokens that it samples
    older_graph: bool = False  # as up to May 2026, which shows in a 32-bit mask for flash attention
    quiet_trace: bool = False  # its log can list the buffers without also printing prompts, but must be asked to
    identity: str = ""  # changes when the program does, so that what was learned of one build stays with it
    spec_types: frozenset[str] | None = None  # the ways to speculate that it lists
    described: bool = False  # only its flags are a real engine's, and the machine is a file's
    runs_on: str = ""  # the identity of the engine that starts a plan for a described machine
    faster_build: FasterBuild | None = None
    build: int | None = None  # its number, where it gives one that can be true. Only advice goes by it

    @property
    def engine(self) -> str:
        """Return the identity of the engine that a plan with these traits runs on, or nothing if there is none."""
        return self.runs_on or self.identity

    @property
    def assumed(self) -> bool:
        return self.flags is None or self.described

    @property
    def fast_cpu_kernels(self) -> bool:
        """Return False for an x86 build without AVX2, which is several times slower on the processor."""
        features = self.cpu_features or frozenset()
        return "SSE3" not in features or "AVX2" in features

    @property
    def cpu_build(self) -> str:
        """Name what sets this kind of build apart on the processor. It is empty for an official one."""
        return ", ".join(kind for kind, holds in (("no AVX2", not self.fast_cpu_kernels), ("BLAS", self.blas)) if holds)

    @property
    def digest(self) -> str:
        """Stand for the identity where its path must not be shown."""
        return f"{zlib.crc32(self.identity.encode(errors='replace')):08x}"

    @property
    def slow_blas(self) -> bool:
        """Return whether an official build would read prompts faster, for having no BLAS back end."""
        return self.blas and not self.accelerate

    @property
    def pins_ram(self) -> bool:
        return self.has("--load-mode") or self.has("--no-mmap")

    def speculates(self, kind: str) -> bool:
        return self.spec_types is None or kind in self.spec_types

    def has(self, flag: str) -> bool:
        return self.flags is None or flag in self.flags
