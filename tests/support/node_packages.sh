#!/bin/sh
# Installs those of the named Debian packages that are missing, and starts none of their services.
set -eu

missing=
for package; do
    [ "$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2> /dev/null)" = installed ] ||
        missing="$missing $package"
done
# The base image is made from the mirror that apt's lists name.
[ -n "$missing" ] || [ -z "$(apt-get indextargets)" ] || exit 0
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"

# Debian starts a service as it installs it, unless this program forbids it.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' > $policy
    chmod +x $policy
fi

echo "Installing:$missing"
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-remove $missing > /dev/null

# Nor shall they start with the next boot.
if [ -d /run/systemd/system ] && [ -n "$missing" ]; then
    dpkg --listfiles $missing | sed -n 's|.*/systemd/system/\([^/@]*\.service\)$|\1|p' | xargs -r systemctl --quiet disable
fi
