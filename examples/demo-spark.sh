#!/bin/sh
# An unmodified spark-submit runs a word count on Treadle. It needs Java 17 or later.
set -eu
command -v java >/dev/null || { echo "Spark needs Java 17 or later, and there is no java on PATH" >&2; exit 1; }
job=$(cd "$(dirname "$0")" && pwd)/word_count.py
folder=$(mktemp -d)
export TREADLE_CLUSTER="$folder/cluster"
trap 'treadle down --kill; wait; rm -rf "$folder"' EXIT
trap 'exit 130' INT TERM HUP
cd "$folder"

show() { printf '\n$ %s\n' "$*"; eval "$*"; }

mkfifo started
treadle up --yarn --vcores 4 --memory 8G >started 2>daemon.log &
read -r _ <started || { cat daemon.log; exit 1; }

export SPARK_LOCAL_IP=127.0.0.1 PYSPARK_PYTHON="$(command -v python)"
# Spark's jars are on this machine already, and its files are staged here and not in your home.
printf '%s\n' "spark.yarn.jars local:$(find_spark_home.py)/jars/*" "spark.yarn.stagingDir file://$folder" >spark.conf

show "export HADOOP_CONF_DIR=$TREADLE_CLUSTER/hadoop-conf"
show "spark-submit --master yarn --properties-file spark.conf $job 2>spark.log" || { tail -n 40 spark.log; exit 1; }
show treadle wait 1
show treadle status 1
show '$HADOOP_CONF_DIR/yarn application -list -appStates ALL 2>/dev/null'
