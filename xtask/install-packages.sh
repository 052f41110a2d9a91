#!/bin/sh
# Installs Debian packages so that none of their services starts, now or at the next boot. Run as root.
set -eu
export DEBIAN_FRONTEND=noninteractive

policy=/usr/sbin/policy-rc.d
work=$(mktemp -d)

enabled_units() {
    find /etc/systemd/system -path '*.wants/*' -type l -printf '%f\n' 2>/dev/null | sort -u
}

restore() {
    rm -f "$policy"
    if [ -e "$work/policy" ] || [ -L "$work/policy" ]; then mv "$work/policy" "$policy"; fi
    if command -v systemctl >/dev/null; then
        enabled_units | comm -13 "$work/before" - | xargs -r systemctl --quiet disable || true
    fi
    rm -r "$work"
}

enabled_units >"$work/before"
if [ -e "$policy" ] || [ -L "$policy" ]; then mv "$policy" "$work/policy"; fi
trap restore EXIT
trap 'exit 130' INT TERM HUP
printf '#!/bin/sh\nexit 101\n' >"$policy"
chmod 755 "$policy"

apt-get update -qq
apt-get install -qq --yes --no-install-recommends "$@"
