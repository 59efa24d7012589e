"""Detects network file systems, on which SQLite's locks and write-ahead log do not work."""

from pathlib import Path

import psutil

from jitai.core.errors import InputError

NETWORK_FILE_SYSTEMS = frozenset(
    {
        *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav", "davfs", "sshfs"),
        *("beegfs", "ceph", "ceph-fuse", "gfs2", "glusterfs", "gpfs", "lustre", "ocfs2"),
        *("blobfuse2", "gcsfuse", "juicefs", "mountpoint-s3", "rclone", "s3fs"),
    }
)


def require_local_file_system(path: Path) -> None:
    """Raise InputError if `path`, which need not exist, is on a network file system."""
    if file_system := _find_network_file_system(path.resolve()):
        raise InputError(
            f"{path} is on a network file system ({file_system}), where SQLite can corrupt it."
            " Move it to a local disk and set JITAI_DATABASE_URL, or use PostgreSQL."
        )


def _find_network_file_system(path: Path) -> str | None:
    if path.drive.startswith("\\\\"):  # Windows resolves a mapped drive to its UNC path.
        return "SMB"
    try:
        partitions = psutil.disk_partitions(all=True)
    except OSError:  # No mount table, as in a chroot.
        return None
    # Of several mounts on one directory, the last is visible.
    types = {Path(partition.mountpoint): str(partition.fstype) for partition in partitions}
    file_system = next((types[parent] for parent in (path, *path.parents) if parent in types), "")
    return file_system if file_system.removeprefix("fuse.") in NETWORK_FILE_SYSTEMS else None
