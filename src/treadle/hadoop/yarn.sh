#!/bin/sh
# Hadoop's own `yarn` commands, from the client jars that Spark ships, with the configuration in this folder.
conf=$(cd "$(dirname "$(readlink -f "$0")")" && pwd)

logs_usage() {
    echo "yarn logs: $1" >&2
    echo "usage: yarn logs -applicationId ID | -containerId ID [-am ALL|N,...] [-log_files NAME,...] [-size BYTES]" \
        "[-show_container_log_info]" >&2
    exit 2
}

# Not Hadoop's class, which sends no token, and reads an ended application's logs only from Hadoop's aggregated files.
logs() {
    application='' container='' masters='' files='' size='' names_only=''
    while [ $# -gt 0 ]; do
        option=${1#-}
        case ${option#-} in
            applicationId) application=$2 ;;
            containerId) container=$2 ;;
            am) masters=$2 ;;
            log_files | logFiles) files=$2 ;;
            size) size=$2 ;;
            appOwner | nodeAddress) ;; # The manager knows both.
            show_container_log_info | show_application_log_info) names_only=true; shift; continue ;;
            *) logs_usage "$1 is not supported" ;;
        esac
        [ $# -ge 2 ] || logs_usage "$1 needs a value"
        shift 2
    done
    [ -n "$application" ] || application=$(echo "$container" | sed -E 's/^container(_[0-9]+_[0-9]+)_.*/application\1/')
    case $application in '' | *[!a-z0-9_]*) logs_usage "give an application's id, or a container's" ;; esac
    sed -n 's|.*resourcemanager.webapp.address[^<]*</name><value>\([^<]*\)<.*|\1|p' "$conf/yarn-site.xml" | {
        while read -r manager; do
            curl -q --silent --show-error --fail-with-body --location --globoff --noproxy '*' --connect-timeout 5 \
                --header "@$conf/private/header" --get --data-urlencode "container=$container" \
                --data-urlencode "masters=$masters" --data-urlencode "files=$files" --data-urlencode "size=$size" \
                --data "names_only=$names_only" "http://$manager/ws/v1/cluster/apps/$application/logs"
            status=$?
            case $status in 6 | 7 | 28) ;; *) break ;; esac # That manager cannot be reached; another may.
        done
        exit "${status:-1}"
    }
}

if [ "$1" = logs ]; then
    shift
    logs "$@"
    exit
fi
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
    classpath) echo "$conf:$jars"; exit ;;
    *) echo "usage: yarn application|applicationattempt|container|node|queue|cluster|logs|classpath ..." >&2; exit 2 ;;
esac
# shellcheck disable=SC2086  # YARN_OPTS holds several words.
exec "${JAVA_HOME:+$JAVA_HOME/bin/}java" -XX:TieredStopAtLevel=1 $YARN_OPTS -cp "$conf:$jars" "org.apache.hadoop.yarn.client.cli.$class" "$@"
