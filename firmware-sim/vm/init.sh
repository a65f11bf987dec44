#!/bin/sh -e
# The machine's first process.
export PATH=/usr/local/bin:/bin HOME=/ HARNESS_VM=1

# The kernel refuses pivot_root on the initramfs itself, so move to a mount of it.
if [ $# = 0 ]; then
	busybox mount --bind / /mnt
	cd /mnt
	busybox mount --move . /
	exec busybox chroot . /init moved
fi

/bin/busybox --install -s /bin
chmod 755 /
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs dev /dev
mkdir /dev/pts
mount -t devpts -o ptmxmode=666 devpts /dev/pts
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >/etc/passwd
echo '127.0.0.1 localhost' >/etc/hosts

echo /bin/modprobe >/proc/sys/kernel/modprobe
modprobe -a virtio_mmio virtio_net can-raw vcan
# The test's own traffic has an interface apart, so that it can shape or cut the uplink.
ip -batch - <<END
link set lo up
link set eth0 name control up
link set eth1 name uplink up
address add 10.0.1.15/24 dev control
address add 10.0.2.15/24 dev uplink
link add vcan0 mtu 72 up type vcan
END
agent &
# A test can hand the machine over to another init.
trap 'exec sh -e /handover' USR1
wait
