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
