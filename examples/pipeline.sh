#!/usr/bin/env bash
# The five customers most likely to leave, with no file in between.
set -euo pipefail
customers="$(dirname "$0")/../data/synthetic_churn.csv"

erm fit "$customers" --target churn --reg l2 --format json |
  erm predict - "$customers" --keep customer |
  cut -d, -f1,4 |
  LC_ALL=C sort -t, -k2,2gr |
  sed -n 1,5p
