# What Sexton stored in format version 2, as commit db34aff left it in a cluster. Never change this file.
---
apiVersion: cache.example.com/v1
kind: Memcached
metadata:
  annotations:
    sexton.dev/finalizers-added-by: '[{"finalizer":"cache.example.com/cleanup","account":"ops/memcached-operator","inPod":true,"manager":"memcached-operator"}]'
  creationTimestamp: "2026-12-30T07:13:39Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2026-12-30T07:13:41Z"
  finalizers:
  - sexton.dev/cleanup
  - cache.example.com/cleanup
  generation: 2
  managedFields:
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        .: {}
        f:password: {}
        f:size: {}
    manager: kubectl
    operation: Update
    time: "2026-12-30T07:13:39Z"
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:finalizers:
          v:"cache.example.com/cleanup": {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-30T07:13:39Z"
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        .: {}
        f:instanceID: {}
        f:url: {}
    manager: memcached-operator
    operation: Update
    subresource: status
    time: "2026-12-30T07:13:39Z"
  name: waiting
  namespace: shop
  uid: fb606698-4c4b-40f4-9c42-8588121aaef2
spec:
  password: hunter2
  size: 3
status:
  instanceID: i-waiting
  url: postgres://app:hunter2@db
---
apiVersion: v1
data:
  key: value
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-30T07:13:39Z"
  labels:
    sexton.dev/link: reference.rule.6469ba5a.047d5f7b5eb80b5b.9df577c99ad1
    sexton.dev/owner-uid: fb606698-4c4b-40f4-9c42-8588121aaef2
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:key: {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-30T07:13:39Z"
  name: waiting-settings
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: waiting
    uid: fb606698-4c4b-40f4-9c42-8588121aaef2
  uid: 08f0308e-990f-496e-affe-25e6083171c4
---
apiVersion: v1
data:
  password: c3dvcmRmaXNo
kind: Secret
metadata:
  annotations:
    sexton.dev/owner: Memcached.cache.example.com/shop/waiting
  creationTimestamp: "2026-12-30T07:13:39Z"
  labels:
    sexton.dev/link: label.annotation.6469ba5a.047d5f7b5eb80b5b.9b6efe9f6335
    sexton.dev/owner-uid: fb606698-4c4b-40f4-9c42-8588121aaef2
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:password: {}
      f:metadata:
        f:annotations:
          .: {}
          f:sexton.dev/owner: {}
      f:type: {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-30T07:13:39Z"
  name: waiting-login
  namespace: depot
  uid: 0b6b4926-21a9-4654-8db7-381b1c472b9f
type: Opaque
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  annotations:
    sexton.dev/witness-of: Memcached.cache.example.com/shop/waiting
    sexton.dev/witness-seal: 2c80e2ff-cc5c-4582-8ef7-24e71a74780b
  creationTimestamp: "2026-12-30T07:13:39Z"
  finalizers:
  - sexton.dev/cleanup
  labels:
    sexton.dev/witness: fb606698-4c4b-40f4-9c42-8588121aaef2
  managedFields:
  - apiVersion: coordination.k8s.io/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          .: {}
          f:sexton.dev/witness-of: {}
          f:sexton.dev/witness-seal: {}
        f:finalizers:
          .: {}
          v:"sexton.dev/cleanup": {}
        f:labels:
          .: {}
          f:sexton.dev/witness: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"fb606698-4c4b-40f4-9c42-8588121aaef2"}: {}
    manager: sexton
    operation: Update
    time: "2026-12-30T07:13:39Z"
  name: sexton-fb606698-4c4b-40f4-9c42-8588121aaef2
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: waiting
    uid: fb606698-4c4b-40f4-9c42-8588121aaef2
  uid: 2c80e2ff-cc5c-4582-8ef7-24e71a74780b
spec: {}
---
apiVersion: cache.example.com/v1
kind: Memcached
metadata:
  annotations:
    sexton.dev/finalizers-added-by: '[{"finalizer":"cache.example.com/cleanup","account":"ops/memcached-operator","inPod":true,"manager":"memcached-operator"}]'
  creationTimestamp: "2026-12-30T07:13:39Z"
  finalizers:
  - sexton.dev/cleanup
  - cache.example.com/cleanup
  generation: 1
  managedFields:
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        .: {}
        f:password: {}
        f:size: {}
    manager: kubectl
    operation: Update
    time: "2026-12-30T07:13:39Z"
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:finalizers:
          v:"cache.example.com/cleanup": {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-30T07:13:39Z"
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        .: {}
        f:instanceID: {}
        f:url: {}
    manager: memcached-operator
    operation: Update
    subresource: status
    time: "2026-12-30T07:13:39Z"
  name: living
  namespace: shop
  uid: bffe0eb1-ced7-43e4-bbc2-83ef433d589d
spec:
  password: hunter2
  size: 3
status:
  instanceID: i-living
  url: postgres://app:hunter2@db
---
apiVersion: v1
data:
  key: value
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-30T07:13:39Z"
  labels:
    sexton.dev/link: reference.rule.6469ba5a.178926cd98a6f07e.6539b4a7bae3
    sexton.dev/owner-uid: bffe0eb1-ced7-43e4-bbc2-83ef433d589d
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:key: {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-30T07:13:39Z"
  name: living-settings
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: living
    uid: bffe0eb1-ced7-43e4-bbc2-83ef433d589d
  uid: 1680bdae-6426-4316-8ff9-d74487b3ac17
---
apiVersion: v1
data:
  password: c3dvcmRmaXNo
kind: Secret
metadata:
  annotations:
    sexton.dev/owner: Memcached.cache.example.com/shop/living
  creationTimestamp: "2026-12-30T07:13:39Z"
  labels:
    sexton.dev/link: label.annotation.6469ba5a.178926cd98a6f07e.e754b89dc765
    sexton.dev/owner-uid: bffe0eb1-ced7-43e4-bbc2-83ef433d589d
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:password: {}
      f:metadata:
        f:annotations:
          .: {}
          f:sexton.dev/owner: {}
      f:type: {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-30T07:13:39Z"
  name: living-login
  namespace: depot
  uid: b7e9117f-68da-4a0d-9084-b65516199f24
type: Opaque
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  annotations:
    sexton.dev/witness-of: Memcached.cache.example.com/shop/living
    sexton.dev/witness-seal: 4e0a3a03-2945-4a90-bf38-0bc7e45c2ff8
  creationTimestamp: "2026-12-30T07:13:39Z"
  finalizers:
  - sexton.dev/cleanup
  labels:
    sexton.dev/witness: bffe0eb1-ced7-43e4-bbc2-83ef433d589d
  managedFields:
  - apiVersion: coordination.k8s.io/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          .: {}
          f:sexton.dev/witness-of: {}
          f:sexton.dev/witness-seal: {}
        f:finalizers:
          .: {}
          v:"sexton.dev/cleanup": {}
        f:labels:
          .: {}
          f:sexton.dev/witness: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"bffe0eb1-ced7-43e4-bbc2-83ef433d589d"}: {}
    manager: sexton
    operation: Update
    time: "2026-12-30T07:13:39Z"
  name: sexton-bffe0eb1-ced7-43e4-bbc2-83ef433d589d
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: living
    uid: bffe0eb1-ced7-43e4-bbc2-83ef433d589d
  uid: 4e0a3a03-2945-4a90-bf38-0bc7e45c2ff8
spec: {}
---
apiVersion: v1
data:
  password: c3dvcmRmaXNo
kind: Secret
metadata:
  annotations:
    sexton.dev/owner: Memcached.cache.example.com/shop/unseen
  creationTimestamp: "2026-12-30T07:13:39Z"
  labels:
    sexton.dev/link: label.annotation.6469ba5a.6202b0d7c77cfacf.1bd2daf5b186
    sexton.dev/owner-uid: 685c04ce-b0e1-4adf-afbd-30fea3d44eb5
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:password: {}
      f:metadata:
        f:annotations:
          .: {}
          f:sexton.dev/owner: {}
      f:type: {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-30T07:13:39Z"
  name: unseen-login
  namespace: depot
  uid: b29ac22f-a854-4ac5-9c0e-5729928898f7
type: Opaque
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  annotations:
    sexton.dev/witness-of: Memcached.cache.example.com/shop/unseen
    sexton.dev/witness-seal: c18eb8e3-be22-4f3b-939d-767ab0acb2ae
  creationTimestamp: "2026-12-30T07:13:39Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2026-12-30T07:14:11Z"
  finalizers:
  - sexton.dev/cleanup
  labels:
    sexton.dev/witness: 685c04ce-b0e1-4adf-afbd-30fea3d44eb5
  managedFields:
  - apiVersion: coordination.k8s.io/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          .: {}
          f:sexton.dev/witness-of: {}
          f:sexton.dev/witness-seal: {}
        f:finalizers:
          .: {}
          v:"sexton.dev/cleanup": {}
        f:labels:
          .: {}
          f:sexton.dev/witness: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"685c04ce-b0e1-4adf-afbd-30fea3d44eb5"}: {}
    manager: sexton
    operation: Update
    time: "2026-12-30T07:13:39Z"
  name: sexton-685c04ce-b0e1-4adf-afbd-30fea3d44eb5
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: unseen
    uid: 685c04ce-b0e1-4adf-afbd-30fea3d44eb5
  uid: c18eb8e3-be22-4f3b-939d-767ab0acb2ae
spec: {}
---
apiVersion: sexton.dev/v1alpha1
kind: Cleanup
metadata:
  creationTimestamp: "2026-12-30T07:13:40Z"
  generation: 3
  labels:
    sexton.dev/kind: Memcached
    sexton.dev/namespace: shop
  managedFields:
  - apiVersion: sexton.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:labels:
          .: {}
          f:sexton.dev/kind: {}
          f:sexton.dev/namespace: {}
      f:spec:
        .: {}
        f:crd: {}
        f:deletedAt: {}
        f:manifest:
          .: {}
          f:apiVersion: {}
          f:kind: {}
          f:metadata:
            .: {}
            f:annotations:
              .: {}
              f:sexton.dev/finalizers-added-by: {}
            f:creationTimestamp: {}
            f:deletionGracePeriodSeconds: {}
            f:deletionTimestamp: {}
            f:finalizers: {}
            f:generation: {}
            f:name: {}
            f:namespace: {}
            f:resourceVersion: {}
            f:uid: {}
          f:spec:
            .: {}
            f:password: {}
            f:size: {}
          f:status:
            .: {}
            f:instanceID: {}
            f:url: {}
        f:owner:
          .: {}
          f:apiVersion: {}
          f:kind: {}
          f:name: {}
          f:namespace: {}
          f:uid: {}
        f:redacted: {}
        f:settings:
          .: {}
          f:sexton.dev/dependent-names: {}
          f:sexton.dev/mode: {}
          f:sexton.dev/operator: {}
          f:sexton.dev/release-after-gone: {}
      f:status:
        .: {}
        f:collectingSince: {}
        f:dependents: {}
        f:finalizers:
          .: {}
          k:{"name":"cache.example.com/cleanup"}:
            .: {}
            f:evidence: {}
            f:goneSince: {}
            f:manager: {}
            f:name: {}
            f:operatorState: {}
            f:reason: {}
            f:releaseAt: {}
            f:releasedAt: {}
            f:state: {}
            f:waitingSince: {}
        f:finishedAt: {}
        f:message: {}
        f:mode: {}
        f:phase: {}
        f:propagation: {}
        f:totals:
          .: {}
          f:deleted: {}
          f:kept: {}
          f:left: {}
          f:released: {}
    manager: sexton
    operation: Update
    time: "2026-12-30T07:13:40Z"
  name: memcached-finished-0e4b1645c72a
  uid: 5551f7ff-b54e-4757-b528-ff24cd02697e
spec:
  crd: memcacheds.cache.example.com
  deletedAt: "2026-12-30T07:13:39Z"
  manifest:
    apiVersion: cache.example.com/v1
    kind: Memcached
    metadata:
      annotations:
        sexton.dev/finalizers-added-by: '[{"finalizer":"cache.example.com/cleanup","account":"ops/memcached-operator","inPod":true,"manager":"memcached-operator"}]'
      creationTimestamp: "2026-12-30T07:13:39Z"
      deletionGracePeriodSeconds: 0
      deletionTimestamp: "2026-12-30T07:13:39Z"
      finalizers:
      - sexton.dev/cleanup
      generation: 2
      name: finished
      namespace: shop
      resourceVersion: "287"
      uid: 276f6157-aa6c-4d93-8c55-a228d0dc6fd1
    spec:
      password: REDACTED
      size: 3
    status:
      instanceID: i-finished
      url: postgres://app:REDACTED@db
  owner:
    apiVersion: cache.example.com/v1
    kind: Memcached
    name: finished
    namespace: shop
    uid: 276f6157-aa6c-4d93-8c55-a228d0dc6fd1
  redacted:
  - .spec.password
  - .status.url
  settings:
    sexton.dev/dependent-names: '{name}-*'
    sexton.dev/mode: enforce
    sexton.dev/operator: ops/memcached-operator
    sexton.dev/release-after-gone: 1s
status:
  collectingSince: "2026-12-30T07:13:40.490414Z"
  dependents:
  - apiVersion: v1
    evidence: rule
    kind: ConfigMap
    name: finished-settings
    namespace: shop
    outcome: Deleted
    uid: 1c94261b-ba4f-476b-8f01-cd94cff5a85e
  - apiVersion: v1
    evidence: annotation
    kind: Secret
    name: finished-login
    namespace: depot
    outcome: Deleted
    uid: 9540549e-7564-44db-bd60-bc84a9a16024
  finalizers:
  - evidence: ServiceAccount ops/memcached-operator does not exist
    goneSince: "2026-12-30T07:13:39.420665Z"
    manager: memcached-operator
    name: cache.example.com/cleanup
    operatorState: Gone
    reason: sexton.dev/release-after-gone is 1s
    releaseAt: "2026-12-30T07:13:40.420665Z"
    releasedAt: "2026-12-30T07:13:40.485378Z"
    state: Released
    waitingSince: "2026-12-30T07:13:39.420665Z"
  finishedAt: "2026-12-30T07:13:40Z"
  message: shop/finished has gone. Released 1, deleted 2, kept 0, left 0.
  mode: enforce
  phase: Finished
  propagation: Cascade
  totals:
    deleted: 2
    kept: 0
    left: 0
    released: 1
---
apiVersion: sexton.dev/v1alpha1
kind: Cleanup
metadata:
  creationTimestamp: "2026-12-30T07:14:11Z"
  generation: 1
  labels:
    sexton.dev/kind: Memcached
    sexton.dev/namespace: shop
  managedFields:
  - apiVersion: sexton.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:labels:
          .: {}
          f:sexton.dev/kind: {}
          f:sexton.dev/namespace: {}
      f:spec:
        .: {}
        f:crd: {}
        f:deletedAt: {}
        f:manifest:
          .: {}
          f:apiVersion: {}
          f:kind: {}
          f:metadata:
            .: {}
            f:annotations:
              .: {}
              f:sexton.dev/finalizers-added-by: {}
            f:creationTimestamp: {}
            f:deletionGracePeriodSeconds: {}
            f:deletionTimestamp: {}
            f:finalizers: {}
            f:generation: {}
            f:name: {}
            f:namespace: {}
            f:resourceVersion: {}
            f:uid: {}
          f:spec:
            .: {}
            f:password: {}
            f:size: {}
          f:status:
            .: {}
            f:instanceID: {}
            f:url: {}
        f:owner:
          .: {}
          f:apiVersion: {}
          f:kind: {}
          f:name: {}
          f:namespace: {}
          f:uid: {}
        f:redacted: {}
        f:settings:
          .: {}
          f:sexton.dev/dependent-names: {}
          f:sexton.dev/mode: {}
          f:sexton.dev/operator: {}
          f:sexton.dev/release-after-gone: {}
      f:status:
        .: {}
        f:finalizers:
          .: {}
          k:{"name":"cache.example.com/cleanup"}:
            .: {}
            f:evidence: {}
            f:goneSince: {}
            f:manager: {}
            f:name: {}
            f:operatorState: {}
            f:reason: {}
            f:releaseAt: {}
            f:state: {}
            f:waitingSince: {}
        f:message: {}
        f:mode: {}
        f:phase: {}
        f:propagation: {}
        f:totals:
          .: {}
          f:deleted: {}
          f:kept: {}
          f:left: {}
          f:released: {}
    manager: sexton
    operation: Update
    time: "2026-12-30T07:14:11Z"
  name: memcached-waiting-4c93c7787431
  uid: 3324e6b3-c673-4a14-8a4b-f0228224d1de
spec:
  crd: memcacheds.cache.example.com
  deletedAt: "2026-12-30T07:13:41Z"
  manifest:
    apiVersion: cache.example.com/v1
    kind: Memcached
    metadata:
      annotations:
        sexton.dev/finalizers-added-by: '[{"finalizer":"cache.example.com/cleanup","account":"ops/memcached-operator","inPod":true,"manager":"memcached-operator"}]'
      creationTimestamp: "2026-12-30T07:13:39Z"
      deletionGracePeriodSeconds: 0
      deletionTimestamp: "2026-12-30T07:13:41Z"
      finalizers:
      - sexton.dev/cleanup
      - cache.example.com/cleanup
      generation: 2
      name: waiting
      namespace: shop
      resourceVersion: "297"
      uid: fb606698-4c4b-40f4-9c42-8588121aaef2
    spec:
      password: REDACTED
      size: 3
    status:
      instanceID: i-waiting
      url: postgres://app:REDACTED@db
  owner:
    apiVersion: cache.example.com/v1
    kind: Memcached
    name: waiting
    namespace: shop
    uid: fb606698-4c4b-40f4-9c42-8588121aaef2
  redacted:
  - .spec.password
  - .status.url
  settings:
    sexton.dev/dependent-names: '{name}-*'
    sexton.dev/mode: enforce
    sexton.dev/operator: ops/memcached-operator
    sexton.dev/release-after-gone: 10m
status:
  finalizers:
  - evidence: ServiceAccount ops/memcached-operator does not exist
    goneSince: "2026-12-30T07:13:41.111136Z"
    manager: memcached-operator
    name: cache.example.com/cleanup
    operatorState: Gone
    reason: sexton.dev/release-after-gone is 10m0s
    releaseAt: "2026-12-30T07:23:41.111136Z"
    state: Waiting
    waitingSince: "2026-12-30T07:13:41.111136Z"
  message: 'shop/waiting waits for finalizer cache.example.com/cleanup. Its operator
    is Gone: ServiceAccount ops/memcached-operator does not exist. Sexton releases
    it at 2026-12-30T07:23:41Z (sexton.dev/release-after-gone is 10m0s). To do so
    now: kubectl sexton release -n shop memcacheds.cache.example.com/waiting'
  mode: enforce
  phase: Waiting
  propagation: Cascade
  totals:
    deleted: 0
    kept: 0
    left: 0
    released: 0
