"""A Spark job with one shuffle. Run it with `spark-submit --master yarn`."""

import os
from operator import add

from pyspark import SparkContext

spark = SparkContext(appName="word count")
lines = spark.parallelize(["to be or not to be"] * 1000, 4)
counts = dict(lines.flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(add).collect())
containers = set(lines.map(lambda _: os.environ["CONTAINER_ID"]).distinct().collect())
print("counted", sorted(counts.items()), "in", ", ".join(sorted(containers)))
spark.stop()
