#!/bin/busybox sh
# A guest's first process. It mounts the host's folders, and runs /results/job.sh there.
set -e
/bin/busybox --install -s /bin
for module in $(ls /modules); do insmod "/modules/$module"; done

over_9p=trans=virtio,version=9p2000.L,msize=512000
mkdir /new
mount -t 9p -o $over_9p,ro,cache=loose root /new
mount -t 9p -o $over_9p,ro,cache=loose checkout /new/checkout
mount -t 9p -o $over_9p results /new/results

cd /new
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t tracefs tracefs sys/kernel/tracing
mount -t cgroup2 cgroup2 sys/fs/cgroup
echo +pids > sys/fs/cgroup/cgroup.subtree_control  # until one controller is enabled, new cgroups lack perf_event
mount -t devtmpfs devtmpfs dev
mkdir dev/pts dev/shm
mount -t devpts devpts dev/pts
for folder in tmp run dev/shm; do mount -t tmpfs tmpfs $folder; done
ln -s /proc/self/fd dev/fd
mkdir run/bin
chroot . /bin/busybox --install -s /run/bin

# The level of most other distributions. Debian's 3 would leave nothing to test without privilege.
echo 2 > proc/sys/kernel/perf_event_paranoid

export PATH=/usr/bin:/usr/sbin:/run/bin HOME=/tmp LANG=C.UTF-8
exec /bin/switch_root /new /bin/sh -c '
    sh /results/job.sh < /dev/null > /results/pytest.log 2>&1
    echo $? > /results/status
    sync
    poweroff -f'
