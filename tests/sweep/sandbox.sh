# Runs one trial of the sweep, as process 1 of new namespaces. The trial sees no network, no other
# process and no socket of the machine's, and may write only to /tmp and /run, which are its own.
#
#   sh sandbox.sh SCRATCH ROOT LAYER COMMAND
#
# ROOT appears as /run/system. The files of LAYER, unless that is empty, hide their originals in it.
set -eu
scratch=$1 root=$2 layer=$3 command=$4

mount -t tmpfs tmpfs /run
mkdir /run/counts /run/layer /run/system /run/tests
mount --bind -o ro "${0%/*}/.." /run/tests
mount --bind "$scratch/counts" /run/counts
if [ "$root" = / ]; then
  rmdir /run/system && ln -s / /run/system
else
  mount --bind -o ro "$root" /run/system
fi
[ -z "$layer" ] || mount --bind -o ro "$layer" /run/layer
mount -t tmpfs tmpfs /dev/shm
mount -o remount,bind,ro /
mount --bind "$scratch/work" /tmp
mount -o remount,bind,rw /tmp
cd /tmp

for folder in /run/layer/*/; do
  [ -d "$folder" ] || continue
  original=/run/system/${folder#/run/layer/}
  mount -t overlay -o "lowerdir=$folder:$original" overlay "$original"
done
# The counter files that setpriv makes as root must serve the trial too.
umask 0
setpriv --reuid=65534 --regid=65534 --clear-groups --no-new-privs env --default-signal \
  bash -c ". /run/tests/sweep/prelude.sh; $command"
