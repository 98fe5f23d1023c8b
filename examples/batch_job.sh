#!/usr/bin/env bash
# A nightly job: refit, check the held-out error, and only then publish the model and its predictions.
#   examples/batch_job.sh data/synthetic_churn.csv data/synthetic_churn.csv out
set -euo pipefail
history=$1 new=$2 out=$3
worst_error=0.35
mkdir -p "$out"

erm fit "$history" --target churn --reg l2 --standardize --holdout 0.2 --quiet \
  -o "$out/candidate.json" --save-risks "$out/risks.csv" >"$out/report.txt" 2>&1

# The upper end of the 95% interval, so that a lucky split cannot pass a bad model.
if ! awk -F, -v worst=$worst_error '$1 == "held_out_error_rate_high" { exit $2 > worst }' "$out/risks.csv"; then
  echo "The held-out error may be over $worst_error, so the old model stays. See $out/report.txt." >&2
  exit 1
fi

mv "$out/candidate.json" "$out/model.json"
erm predict "$out/model.json" "$new" --keep customer -o "$out/predictions.csv"
