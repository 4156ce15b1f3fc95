"""Refuses a --debug-file or --vmlinux that belongs to nothing in the profile."""

import contextlib
from collections.abc import Callable, Sequence

from opanalysis.symbols.files.candidate import Candidate, Damaged, OtherBuild, Unusable
from opanalysis.symbols.files.identity import Identity
from opanalysis.symbols.files.places import stem_of
from opanalysis.symbols.files.search_paths import SearchPaths
from opcore.errors import OpctlError
from opcore.model.images import KERNEL_IMAGE, Image, ImageKind

_MAX_IMAGES_SHOWN = 2


def check_explicit_files(
    search_paths: SearchPaths,
    images: Sequence[Image],
    identity_of: Callable[[Image], Identity | None],
    check: Callable[[Image, Candidate], None],
) -> None:
    """Raise OpctlError for a file that the user gave and that belongs to none of the images.

    `identity_of` returns None where an image's debuglink cannot be known yet.
    `check` raises OtherBuild for a file that has only its build ID in common with an image.
    """
    files: list[tuple[str, Candidate]] = []
    for path, option in search_paths.search.explicit_files().items():
        try:
            files.append((option, search_paths.catalog.examine(path)))
        except Damaged as damage:
            search_paths.warnings.append(f"{option} {path} is not used: {damage}")
        except Unusable as refusal:
            hint = "give the ELF file that holds the debug data"
            if option == "--vmlinux":
                hint = "give the uncompressed vmlinux of the kernel's debug package or build tree"
            raise OpctlError(f"{option} {path} cannot be used: {refusal}", hint=hint) from None
    builds = {image.build for image in images}
    builds |= {file.supplement.build_id for _, file in files if file.supplement}
    for option, file in files:
        if option == "--vmlinux" and file.build_id:
            belongs = any(
                (image.path, image.build) == (KERNEL_IMAGE, file.build_id) for image in images
            )
        elif file.build_id:
            belongs = file.build_id in builds
        else:
            belongs = any(_may_belong(file, identity_of(image)) for image in images if image.build)
        if images and not belongs:
            raise _mismatch(option, file, images)
        if file.build_id:
            _check_beyond_id(option, file, [i for i in images if i.build == file.build_id], check)


def _check_beyond_id(
    option: str, file: Candidate, images: list[Image], check: Callable[[Image, Candidate], None]
) -> None:
    refusals = []
    for image in images:
        try:
            check(image, file)
        except OtherBuild as refusal:
            refusals.append(f"{option} {file.origin} is not that of {image.path}: {refusal}")
        except Unusable:
            return  # The search for the image's files reports the damage.
    if refusals and len(refusals) == len(images):
        raise OpctlError(
            refusals[0],
            hint="give the file of the very build that ran; -Wl,--build-id=sha1 gives each build "
            "an ID of its own",
        )


def _may_belong(file: Candidate, identity: Identity | None) -> bool:
    with contextlib.suppress(Unusable):
        return identity is None or bool(identity.proof(file))
    return False


def _mismatch(option: str, file: Candidate, images: Sequence[Image]) -> OpctlError:
    stem = "vmlinux" if option == "--vmlinux" else stem_of(file.origin)
    meant = [image for image in images if stem_of(image.path) == stem]
    if option == "--vmlinux" and not meant:
        return OpctlError(
            f"--vmlinux {file.origin} is {_describe(file.build_id)}, "
            f"but the profile has no samples in {KERNEL_IMAGE}",
            hint="leave the option out",
        )

    def unlikeliness(image: Image) -> tuple[bool, bool, bool, bool]:
        return (
            image.build is None,
            (image.kind is ImageKind.MODULE) != file.is_relocatable,
            not image.kind.is_file or image.path.startswith(("/usr/lib", "/lib")),
            not stem.startswith(stem_of(image.path)),
        )

    ranked = sorted(meant or images, key=unlikeliness)
    builds = list(
        dict.fromkeys(
            f"{image.path} is {_describe(image.build, 'of an unknown build')}" for image in ranked
        )
    )
    shown = ", ".join(builds[:_MAX_IMAGES_SHOWN]) + (", ..." if builds[_MAX_IMAGES_SHOWN:] else "")
    hint = "give the file of the very build that ran; `readelf -n FILE` shows a file's build ID"
    if not file.build_id:
        hint = (
            "without a build ID, only the CRC in the binary's debuglink can prove a debug file: "
            "link with -Wl,--build-id, and sample again"
        )
    return OpctlError(
        f"{option} {file.origin} matches no image of the profile: "
        f"it is {_describe(file.build_id)}, but {shown}",
        hint=hint,
    )


def _describe(build: str | None, otherwise: str = "without a build ID") -> str:
    return f"build {build}" if build else otherwise
