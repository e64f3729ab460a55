<?xml version="1.0" encoding="UTF-8"?>
<!-- Every element that Treadle reads. everything.toml says the same. -->
<allocations>
  <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
  <queueMaxResourcesDefault>90%</queueMaxResourcesDefault>
  <queueMaxAppsDefault>200</queueMaxAppsDefault>
  <queueMaxAMShareDefault>0.3f</queueMaxAMShareDefault>
  <defaultMinSharePreemptionTimeout>60</defaultMinSharePreemptionTimeout>
  <defaultFairSharePreemptionTimeout>300</defaultFairSharePreemptionTimeout>
  <defaultFairSharePreemptionThreshold>0.8</defaultFairSharePreemptionThreshold>
  <userMaxAppsDefault>10</userMaxAppsDefault>
  <userMaxResourcesDefault>yarn.io/gpu=2</userMaxResourcesDefault>
  <user name="zoë">
    <maxRunningApps>30</maxRunningApps>
    <maxResources>gpus=4.5, licences=3</maxResources>
  </user>
  <queue name="root">
    <aclSubmitApps> </aclSubmitApps>
    <aclAdministerApps> ops</aclAdministerApps>
    <queue name="etl">
      <weight>2.5</weight>
      <minResources>8192 mb, 4 vcores</minResources>
      <maxResources>memory-mb=50%, vcores=40</maxResources>
      <maxContainerAllocation>vcores=2, memory-mb=4096</maxContainerAllocation>
      <aclSubmitApps>alice,bob data</aclSubmitApps>
      <defaultRunTime>2h</defaultRunTime>
      <maxRunTime>86400</maxRunTime>
      <queue name="nightly">
        <schedulingPolicy>fifo</schedulingPolicy>
        <maxRunningApps>3</maxRunningApps>
        <maxAMShare>-1.0f</maxAMShare>
        <minSharePreemptionTimeout>30</minSharePreemptionTimeout>
        <fairSharePreemptionTimeout>120</fairSharePreemptionTimeout>
        <fairSharePreemptionThreshold>0.25</fairSharePreemptionThreshold>
        <allowPreemptionFrom>false</allowPreemptionFrom>
        <maxJobShare>0.25</maxJobShare>
      </queue>
    </queue>
    <queue name="people" type="parent">
      <aclSubmitApps>*</aclSubmitApps>
      <maxChildResources>10%</maxChildResources>
      <usageHalfLife>7d</usageHalfLife>
    </queue>
  </queue>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="nestedUserQueue">
      <rule name="default" queue="people"/>
    </rule>
    <rule name="default" queue="root.etl.nightly"/>
  </queuePlacementPolicy>
</allocations>
