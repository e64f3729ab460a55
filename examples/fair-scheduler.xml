<?xml version="1.0"?>
<!-- While both teams have work, analytics gets two thirds of the cluster. Alone, either may use all of it. -->
<allocations>
  <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
  <queue name="analytics">
    <weight>2</weight>
  </queue>
  <queue name="research">
    <weight>1</weight>
  </queue>
</allocations>
