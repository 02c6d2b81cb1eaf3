# Sourced by the other scripts. Installs what they need under .tools/, which git ignores.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${TFCOMPOSE_TOOLS:-$root/.tools}
export CHECKPOINT_DISABLE=1 AWS_EC2_METADATA_DISABLED=true

# python_packages NAME SPEC...: a virtual environment at $tools/NAME
python_packages() {
  local prefix=$tools/$1
  shift
  [ "$(cat "$prefix/.installed" 2>/dev/null)" = "$*" ] && return
  echo "Installing $*" >&2
  python3 -m venv "$prefix"
  "$prefix/bin/pip" --quiet install --no-compile "$@"
  echo "$*" >"$prefix/.installed"
}

# conda_packages NAME SPEC...: conda-forge packages at $tools/NAME; needs no conda client
conda_packages() {
  local prefix=$tools/$1
  shift
  [ "$(cat "$prefix/.installed" 2>/dev/null)" = "$*" ] && return
  python_packages python py-rattler==0.30.2
  echo "Installing $*" >&2
  "$tools/python/bin/python" "$root/scripts/install-tools.py" "$prefix" "$@"
  echo "$*" >"$prefix/.installed"
}

# use_binaries: the tested versions of both binaries, first on PATH
use_binaries() {
  conda_packages binaries opentofu=1.11.5 terraform=1.15.5
  export PATH=$tools/binaries/bin:$PATH
}

# use_providers NAME...: a CLI configuration whose only provider sources are those prefixes
use_providers() {
  local config=$tools/$1.tfrc name plugins
  {
    echo 'provider_installation {'
    for name; do
      plugins=$tools/$name/plugins
      # The packages are laid out for Terraform's default host only.
      [ -e "$plugins/registry.opentofu.org" ] || cp -al "$plugins/registry.terraform.io" "$plugins/registry.opentofu.org"
      echo "  filesystem_mirror { path = \"$plugins\" }"
    done
    echo '}'
  } >"$config.$$"
  mv "$config.$$" "$config"
  export TF_CLI_CONFIG_FILE=$config
}

# free_port [OFFSET...]: a loopback port that is free, and so is that port plus each offset.
# It is below the range that outgoing connections take theirs from.
free_port() {
  python3 - "$@" <<'PYTHON'
import random, socket, sys

while True:
    port = random.randrange(10000, 22000)
    try:
        for offset in [0, *map(int, sys.argv[1:])]:
            socket.create_server(("127.0.0.1", port + offset)).close()
    except OSError:
        continue
    print(port)
    break
PYTHON
}

# wait_for_server PID LOG COMMAND...: until COMMAND succeeds; shows LOG if the server dies or never answers
wait_for_server() {
  local pid=$1 log=$2 deadline=$((SECONDS + 180))
  shift 2
  until "$@" >/dev/null 2>&1; do
    if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 20 "$log" >&2
      return 1
    fi
    sleep 0.2
  done
}
