#!/bin/sh
# Simulated sensors, as "key<TAB>value" lines: sensor k reads 0.1 k + (1 + 0.01 k) x, plus noise.
# Usage: feed.sh [SECONDS]. Without SECONDS it never ends.
second=0
while [ "$second" != "${1:-}" ]; do
    awk -v seed="$second" 'BEGIN {
        srand(seed)
        for (row = 0; row < 200; row++) {
            k = row % 20
            x = 100 * rand()
            y = 0.1 * k + (1 + 0.01 * k) * x + rand() - 0.5
            printf "sensor-%d\t{\"reference\": %.3f, \"reading\": %.3f}\n", k, x, y
        }
    }' || exit
    second=$((second + 1))
    sleep 1
done
