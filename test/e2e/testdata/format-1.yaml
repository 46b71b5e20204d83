# What Sexton stored in format version 1, as commit f0ac29e left it in a cluster. Never change this file.
---
apiVersion: cache.example.com/v1
kind: Memcached
metadata:
  annotations:
    sexton.dev/finalizers-added-by: '[{"finalizer":"cache.example.com/cleanup","account":"ops/memcached-operator","inPod":true}]'
  creationTimestamp: "2026-12-26T10:37:13Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2026-12-26T10:37:18Z"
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
        f:size: {}
    manager: kubectl
    operation: Update
    time: "2026-12-26T10:37:13Z"
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:finalizers:
          v:"cache.example.com/cleanup": {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-26T10:37:13Z"
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        .: {}
        f:instance: {}
    manager: memcached-operator
    operation: Update
    subresource: status
    time: "2026-12-26T10:37:13Z"
  name: waiting
  namespace: shop
  uid: 4df53a84-d52d-4da2-a9a5-96750d88113b
spec:
  size: 1
status:
  instance: i-waiting
---
apiVersion: v1
data:
  key: value
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-26T10:37:13Z"
  labels:
    sexton.dev/link: reference.rule.6469ba5a.047d5f7b5eb80b5b.c5b7e1970b16
    sexton.dev/owner-uid: 4df53a84-d52d-4da2-a9a5-96750d88113b
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:key: {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-26T10:37:13Z"
  name: waiting-settings
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: waiting
    uid: 4df53a84-d52d-4da2-a9a5-96750d88113b
  uid: d8dff709-9bb6-4fcf-babd-3667cbf9253b
---
apiVersion: v1
data:
  password: c3dvcmRmaXNo
kind: Secret
metadata:
  annotations:
    sexton.dev/owner: Memcached.cache.example.com/shop/waiting
  creationTimestamp: "2026-12-26T10:37:13Z"
  labels:
    sexton.dev/link: label.annotation.6469ba5a.047d5f7b5eb80b5b.785df97db8d1
    sexton.dev/owner-uid: 4df53a84-d52d-4da2-a9a5-96750d88113b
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
    manager: kubectl
    operation: Update
    time: "2026-12-26T10:37:13Z"
  name: waiting-login
  namespace: depot
  uid: 5b2027f1-e126-4edb-ad3c-9ae3cf6d65e5
type: Opaque
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  annotations:
    sexton.dev/witness-of: Memcached.cache.example.com/shop/waiting
    sexton.dev/witness-seal: 1d51aa7b-d6a1-47f8-a3d6-17554fee888d
  creationTimestamp: "2026-12-26T10:37:13Z"
  finalizers:
  - sexton.dev/cleanup
  labels:
    sexton.dev/witness: 4df53a84-d52d-4da2-a9a5-96750d88113b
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
          k:{"uid":"4df53a84-d52d-4da2-a9a5-96750d88113b"}: {}
    manager: sexton
    operation: Update
    time: "2026-12-26T10:37:13Z"
  name: sexton-4df53a84-d52d-4da2-a9a5-96750d88113b
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: waiting
    uid: 4df53a84-d52d-4da2-a9a5-96750d88113b
  uid: 1d51aa7b-d6a1-47f8-a3d6-17554fee888d
spec: {}
---
apiVersion: cache.example.com/v1
kind: Memcached
metadata:
  annotations:
    sexton.dev/finalizers-added-by: '[{"finalizer":"cache.example.com/cleanup","account":"ops/memcached-operator","inPod":true}]'
  creationTimestamp: "2026-12-26T10:37:13Z"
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
        f:size: {}
    manager: kubectl
    operation: Update
    time: "2026-12-26T10:37:13Z"
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:finalizers:
          v:"cache.example.com/cleanup": {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-26T10:37:13Z"
  - apiVersion: cache.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        .: {}
        f:instance: {}
    manager: memcached-operator
    operation: Update
    subresource: status
    time: "2026-12-26T10:37:14Z"
  name: living
  namespace: shop
  uid: 59c04820-5120-4162-a9d7-77f99c8327a8
spec:
  size: 1
status:
  instance: i-living
---
apiVersion: v1
data:
  key: value
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-26T10:37:14Z"
  labels:
    sexton.dev/link: reference.rule.6469ba5a.178926cd98a6f07e.e093e40a0248
    sexton.dev/owner-uid: 59c04820-5120-4162-a9d7-77f99c8327a8
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:key: {}
    manager: memcached-operator
    operation: Update
    time: "2026-12-26T10:37:14Z"
  name: living-settings
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: living
    uid: 59c04820-5120-4162-a9d7-77f99c8327a8
  uid: 2cf9a493-cb4f-45e3-a8c5-645bd451ef97
---
apiVersion: v1
data:
  password: c3dvcmRmaXNo
kind: Secret
metadata:
  annotations:
    sexton.dev/owner: Memcached.cache.example.com/shop/living
  creationTimestamp: "2026-12-26T10:37:14Z"
  labels:
    sexton.dev/link: label.annotation.6469ba5a.178926cd98a6f07e.f6bb3437dc45
    sexton.dev/owner-uid: 59c04820-5120-4162-a9d7-77f99c8327a8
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
    manager: kubectl
    operation: Update
    time: "2026-12-26T10:37:14Z"
  name: living-login
  namespace: depot
  uid: 8729d523-3efc-41a1-bbf1-fef0906e63e4
type: Opaque
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  annotations:
    sexton.dev/witness-of: Memcached.cache.example.com/shop/living
    sexton.dev/witness-seal: bb7c76b8-96e1-40ed-86b4-ad34d269f5f5
  creationTimestamp: "2026-12-26T10:37:14Z"
  finalizers:
  - sexton.dev/cleanup
  labels:
    sexton.dev/witness: 59c04820-5120-4162-a9d7-77f99c8327a8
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
          k:{"uid":"59c04820-5120-4162-a9d7-77f99c8327a8"}: {}
    manager: sexton
    operation: Update
    time: "2026-12-26T10:37:14Z"
  name: sexton-59c04820-5120-4162-a9d7-77f99c8327a8
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: living
    uid: 59c04820-5120-4162-a9d7-77f99c8327a8
  uid: bb7c76b8-96e1-40ed-86b4-ad34d269f5f5
spec: {}
---
apiVersion: v1
data:
  password: c3dvcmRmaXNo
kind: Secret
metadata:
  annotations:
    sexton.dev/owner: Memcached.cache.example.com/shop/unseen
  creationTimestamp: "2026-12-26T10:37:14Z"
  labels:
    sexton.dev/link: label.annotation.6469ba5a.6202b0d7c77cfacf.7ba8ae2837f4
    sexton.dev/owner-uid: e069fe72-0082-4bff-8993-6d56a476864b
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
    manager: kubectl
    operation: Update
    time: "2026-12-26T10:37:14Z"
  name: unseen-login
  namespace: depot
  uid: 97340622-611e-4df3-bc7a-19ec475e85e7
type: Opaque
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  annotations:
    sexton.dev/witness-of: Memcached.cache.example.com/shop/unseen
    sexton.dev/witness-seal: 7be4c327-5f3d-4eef-89c8-6ba9cf026190
  creationTimestamp: "2026-12-26T10:37:14Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2026-12-26T10:37:48Z"
  finalizers:
  - sexton.dev/cleanup
  labels:
    sexton.dev/witness: e069fe72-0082-4bff-8993-6d56a476864b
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
          k:{"uid":"e069fe72-0082-4bff-8993-6d56a476864b"}: {}
    manager: sexton
    operation: Update
    time: "2026-12-26T10:37:14Z"
  name: sexton-e069fe72-0082-4bff-8993-6d56a476864b
  namespace: shop
  ownerReferences:
  - apiVersion: cache.example.com/v1
    kind: Memcached
    name: unseen
    uid: e069fe72-0082-4bff-8993-6d56a476864b
  uid: 7be4c327-5f3d-4eef-89c8-6ba9cf026190
spec: {}
---
apiVersion: sexton.dev/v1alpha1
kind: Cleanup
metadata:
  creationTimestamp: "2026-12-26T10:37:16Z"
  generation: 4
  managedFields:
  - apiVersion: sexton.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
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
            f:size: {}
          f:status:
            .: {}
            f:instance: {}
        f:owner:
          .: {}
          f:apiVersion: {}
          f:kind: {}
          f:name: {}
          f:namespace: {}
          f:uid: {}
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
    time: "2026-12-26T10:37:16Z"
  name: memcached-finished-278763bd9cc0
  uid: 056c57b6-bfd6-42bd-a9dc-21ec8e4d77ea
spec:
  crd: memcacheds.cache.example.com
  deletedAt: "2026-12-26T10:37:14Z"
  manifest:
    apiVersion: cache.example.com/v1
    kind: Memcached
    metadata:
      annotations:
        sexton.dev/finalizers-added-by: '[{"finalizer":"cache.example.com/cleanup","account":"ops/memcached-operator","inPod":true}]'
      creationTimestamp: "2026-12-26T10:37:12Z"
      deletionGracePeriodSeconds: 0
      deletionTimestamp: "2026-12-26T10:37:14Z"
      finalizers:
      - sexton.dev/cleanup
      generation: 2
      name: finished
      namespace: shop
      resourceVersion: "273"
      uid: c887f44d-7b67-46cd-8b67-95c5989e5810
    spec:
      size: 1
    status:
      instance: i-finished
  owner:
    apiVersion: cache.example.com/v1
    kind: Memcached
    name: finished
    namespace: shop
    uid: c887f44d-7b67-46cd-8b67-95c5989e5810
  settings:
    sexton.dev/dependent-names: '{name}-*'
    sexton.dev/mode: enforce
    sexton.dev/operator: ops/memcached-operator
    sexton.dev/release-after-gone: 1s
status:
  collectingSince: "2026-12-26T10:37:16.282785Z"
  dependents:
  - apiVersion: v1
    evidence: rule
    kind: ConfigMap
    name: finished-settings
    namespace: shop
    outcome: Deleted
    uid: 9e82a42d-7199-4702-849a-a2380c51a445
  - apiVersion: v1
    evidence: annotation
    kind: Secret
    name: finished-login
    namespace: depot
    outcome: Deleted
    uid: e3a8c976-b616-4a15-947c-075b6939ef47
  finalizers:
  - evidence: ServiceAccount ops/memcached-operator does not exist
    goneSince: "2026-12-26T10:37:14.972242Z"
    name: cache.example.com/cleanup
    operatorState: Gone
    reason: sexton.dev/release-after-gone is 1s
    releaseAt: "2026-12-26T10:37:15.972242Z"
    releasedAt: "2026-12-26T10:37:16.199875Z"
    state: Released
    waitingSince: "2026-12-26T10:37:14.972242Z"
  finishedAt: "2026-12-26T10:37:16Z"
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
  creationTimestamp: "2026-12-26T10:37:48Z"
  generation: 1
  managedFields:
  - apiVersion: sexton.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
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
            f:size: {}
          f:status:
            .: {}
            f:instance: {}
        f:owner:
          .: {}
          f:apiVersion: {}
          f:kind: {}
          f:name: {}
          f:namespace: {}
          f:uid: {}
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
    time: "2026-12-26T10:37:48Z"
  name: memcached-waiting-9856457ffbf5
  uid: f6eb8652-c34a-49b4-91bd-e8fbc2870392
spec:
  crd: memcacheds.cache.example.com
  deletedAt: "2026-12-26T10:37:18Z"
  manifest:
    apiVersion: cache.example.com/v1
    kind: Memcached
    metadata:
      annotations:
        sexton.dev/finalizers-added-by: '[{"finalizer":"cache.example.com/cleanup","account":"ops/memcached-operator","inPod":true}]'
      creationTimestamp: "2026-12-26T10:37:13Z"
      deletionGracePeriodSeconds: 0
      deletionTimestamp: "2026-12-26T10:37:18Z"
      finalizers:
      - sexton.dev/cleanup
      - cache.example.com/cleanup
      generation: 2
      name: waiting
      namespace: shop
      resourceVersion: "285"
      uid: 4df53a84-d52d-4da2-a9a5-96750d88113b
    spec:
      size: 1
    status:
      instance: i-waiting
  owner:
    apiVersion: cache.example.com/v1
    kind: Memcached
    name: waiting
    namespace: shop
    uid: 4df53a84-d52d-4da2-a9a5-96750d88113b
  settings:
    sexton.dev/dependent-names: '{name}-*'
    sexton.dev/mode: enforce
    sexton.dev/operator: ops/memcached-operator
    sexton.dev/release-after-gone: 10m
status:
  finalizers:
  - evidence: ServiceAccount ops/memcached-operator does not exist
    goneSince: "2026-12-26T10:37:18.603416Z"
    name: cache.example.com/cleanup
    operatorState: Gone
    reason: sexton.dev/release-after-gone is 10m0s
    releaseAt: "2026-12-26T10:47:18.603416Z"
    state: Waiting
    waitingSince: "2026-12-26T10:37:18.603416Z"
  message: 'shop/waiting waits for finalizer cache.example.com/cleanup. Its operator
    is Gone: ServiceAccount ops/memcached-operator does not exist. Sexton releases
    it at 2026-12-26T10:47:18Z (sexton.dev/release-after-gone is 10m0s). To do so
    now: kubectl sexton release -n shop memcacheds.cache.example.com/waiting'
  mode: enforce
  phase: Waiting
  propagation: Cascade
  totals:
    deleted: 0
    kept: 0
    left: 0
    released: 0
