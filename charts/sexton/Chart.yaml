apiVersion: v2
name: sexton
description: Makes the deletion of custom resources finish, whatever state their operator is in
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [finalizers, garbage-collection, operators, webhook]
annotations:
  artifacthub.io/license: Apache-2.0
