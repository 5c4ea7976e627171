#!/usr/bin/env bash
# Checks the alert rules, the dashboard's queries and the manifests. Fetches the checkers that are missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
. scripts/lib/common.sh
. scripts/lib/fetch.sh

readonly VALIDATOR_VERSION=1.37.0

# Unpacked and not installed, because Debian 12's package would also start a Prometheus server.
unpack_promtool() {
    local -a apt=(-qq -o "Dir::State::Lists=$PWD/apt" -o "Dir::Cache=$PWD/apt" -o APT::Sandbox::User=root)
    local package=promtool
    have apt-get || die "put promtool, which comes with Prometheus, on PATH"
    mkdir -p apt/partial && apt-get "${apt[@]}" update || return
    [[ $(apt-cache "${apt[@]}" search --names-only '^promtool$') ]] || package=prometheus
    apt-get "${apt[@]}" download "$package" &&
        dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool &&
        rm -r apt ./*.deb
}

install_validator() {
    python3 -m pip --version &>/dev/null || install_packages python3-pip
    python3 -m pip install --quiet --disable-pip-version-check --target . "kubernetes-validate==$VALIDATOR_VERSION"
}

have promtool || PATH=$(cached promtool unpack_promtool)/usr/bin:$PATH
need jq jq
need python3 python3
validator=$(cached "kubernetes-validate-$VALIDATOR_VERSION-$(python3 --version | tr -dc 0-9.)" install_validator)

promtool check rules --lint-fatal deploy/prometheus/alerts.yml
promtool test rules deploy/prometheus/alerts.test.yml

# As recording rules, so that promtool parses them.
jq '[.panels[].targets[].expr | gsub("\\$__rate_interval"; "5m")] | to_entries
    | {groups: [{name: "dashboard", rules: map({record: "query\(.key)", expr: .value})}]}' \
    deploy/grafana/dashboard.json | promtool check rules /dev/stdin

PYTHONPATH=$validator python3 "$validator/bin/kubernetes-validate" --strict deploy/kubernetes*/strandline.yaml
