# Shared by the scripts beside it, which print a result on stdout and all else on stderr.

# cache is where tools are installed: antidote's folder in the user's cache directory.
case $(uname) in
Darwin) cache=$HOME/Library/Caches/antidote ;;
*) cache=${XDG_CACHE_HOME:-$HOME/.cache}/antidote ;;
esac

# conda_install DIR PACKAGE=VERSION installs from conda-forge, with whichever client there is.
conda_install() {
	local client
	for client in micromamba mamba conda; do
		command -v "$client" >/dev/null || continue
		echo "Installing $2 from conda-forge into $1" >&2
		"$client" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2 && return
		rm -rf "$1"
	done
	return 1
}

# apt_install PACKAGE [UNIT…] installs from Debian, and starts no service, now or at boot.
apt_install() (
	[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
	exec >&2
	if [ ! -e /usr/sbin/policy-rc.d ]; then
		trap 'rm /usr/sbin/policy-rc.d' EXIT
		printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
		chmod +x /usr/sbin/policy-rc.d
	fi
	apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$1" || return 1
	if [ -d /run/systemd/system ] && [ $# -gt 1 ]; then
		systemctl disable --now "${@:2}"
	fi
)
