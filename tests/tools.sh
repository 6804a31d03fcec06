# shellcheck shell=bash
# Puts etcd, kube-apiserver, kubectl, moto, DuckDB, Chromium and promtool on PATH, installing any that is missing,
# and keeps AWS calls on loopback.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/machinist
export PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH:$cache/kube/bin:$cache/moto/bin:$cache/duckdb/bin:$cache/promtool/usr/bin:$cache/node/bin
export AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL=http://127.0.0.1:9
export AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy

have() {
  for tool; do command -v "$tool" >/dev/null || return 1; done
}

# from_conda FOLDER PACKAGE...
from_conda() {
  if ! have micromamba; then
    echo "Missing: ${*:2}. Put them on PATH, or install micromamba so that they can be fetched from conda-forge." >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$cache/$1" --channel conda-forge "${@:2}"
}

# from_npm FOLDER PACKAGE@VERSION...
from_npm() {
  have npm || from_conda node nodejs
  npm install --silent --prefix "$cache/$1" --no-package-lock --ignore-scripts "${@:2}"
}

# from_debian PACKAGE...
from_debian() {
  if ! have apt-get || ((EUID != 0)); then
    echo "Missing: $*. Put them on PATH, for instance with: sudo apt-get install $*" >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

have etcd kube-apiserver kube-scheduler kube-controller-manager kubeadm kubectl || from_conda kube kubernetes-server kubernetes-client etcd
have duckdb || from_conda duckdb duckdb-cli
have chromedriver || from_debian chromium chromium-driver
# conda-forge's Prometheus lacks promtool. Unpacking Debian's needs no root.
if ! have promtool; then
  mkdir -p "$cache/promtool"
  if ! (cd "$cache/promtool" && apt-get download prometheus && dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb); then
    echo "Missing: promtool. Put it on PATH, or run apt-get update so that it can be fetched." >&2
    exit 1
  fi
fi
if ! have moto_server; then
  python3 -m venv "$cache/moto"
  "$cache/moto/bin/pip" install --quiet 'moto[server]>=5,<6'
fi
