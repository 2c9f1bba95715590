#!/usr/bin/env bash
# Sets up the federation of compose.yaml, and takes a synthetic study through it.
set -euo pipefail
cd "$(dirname "$0")"
sites=(site1 site2 site3)

at() { docker compose run --rm --no-TTY "$@"; }

docker compose build
at coordinator sim synth --sites 3 --out data
at coordinator server init coordinator:8443
docker compose up --detach --wait coordinator

peers=""
for site in "${sites[@]}"; do
  peers+="$(at "$site" site init "$site" | tail -n 1)"$'\n'
  at coordinator server invite "$site"
  at "$site" site join "$site.invitation"
  at "$site" site add-cohort data/cohort.toml --rows-of "$site"
done
for site in "${sites[@]}"; do
  at "$site" site pin /dev/stdin <<<"$peers"
done
docker compose up --detach

study=$(at coordinator server submit data/study.toml | awk '$1 == "Study" {print $2}')
for site in "${sites[@]}"; do
  at "$site" site approve "$study" --ethics "a rehearsal" --yes
done
at coordinator server status "$study" --wait
at coordinator server report "$study" --out report
docker compose cp coordinator:/exchange/report .
