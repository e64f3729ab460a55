#!/bin/sh
# Hadoop's own `yarn` commands, from the client jars that Spark ships, with the configuration in this folder.
conf=$(cd "$(dirname "$(readlink -f "$0")")" && pwd)
jars=$HADOOP_CLASSPATH
if [ -z "$jars" ]; then
    spark=${SPARK_HOME:-$(find_spark_home.py 2>/dev/null)}
    [ -d "$spark/jars" ] || spark=$(python3 -c 'import importlib.util as u, os; print(os.path.dirname(u.find_spec("pyspark").origin))' 2>/dev/null)
    if [ ! -d "$spark/jars" ]; then
        echo "yarn: Hadoop's client jars were not found; install pyspark, or set SPARK_HOME or HADOOP_CLASSPATH" >&2
        exit 1
    fi
    jars="$spark/jars/*"
fi
command=$1
[ $# -eq 0 ] || shift
case $command in
    application | app | applicationattempt | container) class=ApplicationCLI; set -- "$command" "$@" ;;
    node) class=NodeCLI ;;
    queue) class=QueueCLI ;;
    cluster) class=ClusterCLI ;;
    logs) class=LogsCLI ;;
    classpath) echo "$conf:$jars"; exit ;;
    *) echo "usage: yarn application|applicationattempt|container|node|queue|cluster|logs|classpath ..." >&2; exit 2 ;;
esac
# shellcheck disable=SC2086  # YARN_OPTS holds several words.
exec "${JAVA_HOME:+$JAVA_HOME/bin/}java" -XX:TieredStopAtLevel=1 $YARN_OPTS -cp "$conf:$jars" "org.apache.hadoop.yarn.client.cli.$class" "$@"
