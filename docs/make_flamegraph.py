"""Makes flamegraph.png from a made-up profile. Run `python -m docs.make_flamegraph`."""

import random
import tempfile
from pathlib import Path

from opcore.model.stacks import TRUNCATED
from tests.support.browser import chromium, new_tab, show
from tests.support.command import Opctl
from tests.support.graphs import joined, named_stacks, places
from tests.support.stores import MINUTE, NOON, writing

IMAGES = {
    "/opt/ocean/bin/ocean": "_start main read_mesh partition time_step advect upwind_flux limiter "
    "solve_pressure conjugate_gradient apply_stencil precondition smooth restrict_grid "
    "exchange_halo pack_faces mix_columns equation_of_state write_checkpoint",
    "/usr/lib/libopenblas.so.0": "ddot_ daxpy_ dgtsv_ ddot_kernel daxpy_kernel",
    "/usr/lib/libmpi.so.40": "MPI_Allreduce MPI_Waitall opal_progress poll_queue",
    "/usr/lib/libm.so.6": "pow exp",
    "/usr/lib/libhdf5.so.103": "H5Dwrite H5Dread deflate_chunk",
    "/usr/lib/libc.so.6": "__libc_start_main memcpy write read",
    "[kernel]": "do_syscall_64 vfs_write vfs_read copy_from_user page_fault clear_page",
}
SOLVER = "time_step solve_pressure conjugate_gradient"
# Thousandths of the time, for each phase of the run.
STARTING = {
    "read_mesh H5Dread read do_syscall_64 vfs_read": 260,
    "read_mesh page_fault clear_page": 110,
    "partition": 230,
}
STEPPING = {
    "time_step advect": 25,
    "time_step advect upwind_flux": 115,
    "time_step advect upwind_flux limiter": 65,
    "time_step advect exchange_halo pack_faces memcpy": 22,
    "time_step advect exchange_halo MPI_Waitall opal_progress poll_queue": 36,
    f"{SOLVER} apply_stencil": 170,
    f"{SOLVER} precondition smooth": 85,
    f"{SOLVER} precondition restrict_grid": 14,
    f"{SOLVER} precondition precondition smooth": 42,
    f"{SOLVER} precondition precondition precondition smooth": 18,
    f"{SOLVER} ddot_ ddot_kernel": 66,
    f"{SOLVER} daxpy_ daxpy_kernel": 58,
    f"{SOLVER} MPI_Allreduce opal_progress": 28,
    f"{SOLVER} MPI_Allreduce opal_progress poll_queue": 62,
    "time_step mix_columns dgtsv_": 55,
    "time_step mix_columns equation_of_state": 30,
    "time_step mix_columns equation_of_state pow": 48,
    "time_step mix_columns equation_of_state exp": 20,
}
SAVING = {
    "write_checkpoint H5Dwrite deflate_chunk": 380,
    "write_checkpoint H5Dwrite write do_syscall_64 vfs_write": 110,
    "write_checkpoint H5Dwrite write do_syscall_64 vfs_write copy_from_user": 190,
}


def write_ocean(session_dir: Path, stepping: dict[str, int] = STEPPING) -> None:
    """Ninety minutes on 16 CPUs, with ten in which sampling was off."""
    chance = random.Random(1)
    with writing(session_dir) as store:
        at = places(store, {path: names.split() for path, names in IMAGES.items()})
        for minute in [*range(52), *range(62, 90)]:
            start = NOON + minute * MINUTE
            if minute in (0, 62):
                store.begin(at=start)
            phase = STARTING if minute < 5 else SAVING if minute % 20 in (8, 9) else stepping
            whole = {
                f"_start __libc_start_main main {stack}": int(share * chance.gauss(191, 9))
                for stack, share in phase.items()
            }
            key = {"start": start, "app": next(iter(IMAGES)), "period": 10**9 // 199}
            cut = named_stacks(at, {"opal_progress poll_queue": 600}, TRUNCATED, **key)
            series = joined(named_stacks(at, whole, **key), cut)
            store.flush(series, at=start + MINUTE, filtered_idle=9000)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        write_ocean(Path(folder, "ocean"))
        page = Path(folder, "ocean.html")
        Opctl("ocean")("export", "-o", page, cwd=folder)
        tab = new_tab(browser, width=1120)
        show(tab, page)
        panel = tab.locator("#flame").bounding_box()
        clip = {"x": 0, "y": 0, "width": 1120, "height": panel["y"] + panel["height"] + 10}
        tab.screenshot(path=Path(__file__).with_name("flamegraph.png"), clip=clip)


if __name__ == "__main__":
    main()
