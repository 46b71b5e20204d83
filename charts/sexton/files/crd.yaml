---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: cleanups.sexton.dev
spec:
  group: sexton.dev
  names:
    kind: Cleanup
    listKind: CleanupList
    plural: cleanups
    singular: cleanup
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.owner.kind
      name: Kind
      priority: 1
      type: string
    - jsonPath: .spec.owner.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.owner.name
      name: Owner
      type: string
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.finalizers[0].operatorState
      name: Operator
      priority: 1
      type: string
    - jsonPath: .status.releaseAt
      name: Due
      type: string
    - jsonPath: .status.totals.released
      name: Released
      type: integer
    - jsonPath: .status.totals.deleted
      name: Deleted
      priority: 1
      type: integer
    - jsonPath: .status.totals.left
      name: Left
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Cleanup records one deletion that was slow, forced, incomplete or audited.
          Only Sexton and its plugin write it. It has no status subresource, because a release must
          be stored whole, in one write, before it happens.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: spec says what was deleted.
            properties:
              crd:
                description: crd is the name of the owner's CustomResourceDefinition,
                  or empty for a built-in kind.
                type: string
              deletedAt:
                description: deletedAt is when the owner's deletion began.
                format: date-time
                type: string
              identifiers:
                description: |-
                  identifiers are the few short values of the owner that may name something
                  outside the cluster, which a release may have leaked.
                items:
                  description: Identifier is one field of an owner.
                  properties:
                    field:
                      description: field is its path, such as .status.instanceID.
                      type: string
                    value:
                      description: value is its value. A URL has lost its user and
                        its query.
                      type: string
                  required:
                  - field
                  - value
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              manifest:
                description: manifest is the owner, in a record from a version that
                  kept it here and not in a Secret.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              manifestSecret:
                description: |-
                  manifestSecret holds the owner's whole manifest, as it was at the last release.
                  It is absent until a release is due.
                properties:
                  name:
                    description: name is the Secret's name, which is also the record's.
                    type: string
                  namespace:
                    description: namespace is Sexton's own.
                    type: string
                required:
                - name
                - namespace
                type: object
              manifestShortened:
                description: manifestShortened is true if that version cut the largest
                  values to make the manifest fit.
                type: boolean
              owner:
                description: owner is the object whose deletion this records.
                properties:
                  apiVersion:
                    description: apiVersion is the object's group and version.
                    type: string
                  kind:
                    description: kind is the object's kind.
                    type: string
                  name:
                    description: name is the object's name.
                    type: string
                  namespace:
                    description: namespace is empty for a cluster-scoped object.
                    type: string
                  uid:
                    description: uid is the object's UID.
                    maxLength: 128
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
                x-kubernetes-validations:
                - message: a record stays with its owner
                  rule: self.uid == oldSelf.uid
              ownerRead:
                description: ownerRead is true if Sexton has read the owner itself.
                  Otherwise the owner went first.
                type: boolean
              redacted:
                description: redacted has the paths of the first 100 fields of that
                  manifest in which REDACTED stands for a value.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              settings:
                additionalProperties:
                  type: string
                description: |-
                  settings are that CRD's sexton.dev annotations, by which the work is
                  finished if the CRD goes first.
                type: object
            required:
            - crd
            - deletedAt
            - owner
            type: object
          status:
            description: status says what Sexton saw and did.
            properties:
              blocker:
                description: blocker is what refuses Sexton's writes.
                properties:
                  fix:
                    description: fix is a command that removes the blocker, or opens
                      it for editing.
                    type: string
                  message:
                    description: message quotes the API server.
                    type: string
                  name:
                    description: name is the webhook, policy, CRD, right, namespace
                      or Secret in the way.
                    type: string
                  reason:
                    description: |-
                      reason is DeadWebhook, WebhookDenied, ConversionFailed, ValidationFailed,
                      WriteUndone, Forbidden, Confined, NamespaceGone, Unreadable or ManifestNotStored.
                    type: string
                  since:
                    description: since is when the first write was refused for this
                      reason.
                    format: date-time
                    type: string
                required:
                - name
                - reason
                - since
                type: object
              bypassed:
                description: bypassed names the dead webhooks from which Sexton exempted
                  its own writes.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              collectingSince:
                description: collectingSince is when no operator's finalizer was left.
                  collect-timeout runs from here.
                format: date-time
                type: string
              countsUntil:
                description: |-
                  countsUntil is how long this deletion's releases count toward its kind's
                  release-limit. The record is kept at least until then.
                format: date-time
                type: string
              dependents:
                description: |-
                  dependents says what became of the dependents. A long list is cut short,
                  plain deletions first; totals counts them all.
                items:
                  description: DependentStatus says what became of one dependent.
                  properties:
                    apiVersion:
                      description: apiVersion is the object's group and version.
                      type: string
                    evidence:
                      description: 'evidence is what ties it to the owner: reference,
                        annotation, sdk, field or rule.'
                      type: string
                    kind:
                      description: kind is the object's kind.
                      type: string
                    message:
                      description: message says the same for people.
                      type: string
                    name:
                      description: name is the object's name.
                      type: string
                    namespace:
                      description: namespace is empty for a cluster-scoped object.
                      type: string
                    outcome:
                      description: outcome is Deleted, WouldDelete, Pending, Kept
                        or Left.
                      type: string
                    reason:
                      description: reason is why it is pending, kept or left.
                      type: string
                    releasedFinalizers:
                      description: releasedFinalizers were removed from it by Sexton.
                        Each is listed before its removal.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                    uid:
                      description: uid is the object's UID.
                      maxLength: 128
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - name
                  - outcome
                  - uid
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              finalizers:
                description: finalizers has an entry for each finalizer of somebody
                  else's that was seen on the owner.
                items:
                  description: FinalizerStatus is the state of one finalizer and of
                    the operator behind it.
                  properties:
                    account:
                      description: account is the ServiceAccount, as NAMESPACE/NAME,
                        that admission saw adding it, unless that may be a pipeline's.
                      type: string
                    downSince:
                      description: downSince is when the release-after-down clock
                        last started.
                      format: date-time
                      type: string
                    evidence:
                      description: evidence is why the operator is in that state.
                      type: string
                    goneSince:
                      description: goneSince is when the release-after-gone clock
                        last started.
                      format: date-time
                      type: string
                    inPod:
                      description: inPod is true if that account's token belonged
                        to a pod.
                      type: boolean
                    manager:
                      description: manager is the field manager that added it, if
                        that is known.
                      type: string
                    name:
                      description: name is the finalizer.
                      type: string
                    operatorState:
                      description: operatorState is Running, Unknown, Down or Gone.
                      type: string
                    reason:
                      description: reason is why the finalizer is held, or which deadline
                        releases it.
                      type: string
                    releaseAt:
                      description: releaseAt is the earliest deadline, if nothing
                        changes.
                      format: date-time
                      type: string
                    releasedAt:
                      description: releasedAt is when Sexton removed the finalizer
                        from the owner.
                      format: date-time
                      type: string
                    releasedBy:
                      description: releasedBy is the user who asked for the release.
                        It is empty if a deadline brought it.
                      type: string
                    state:
                      description: state is Waiting, Protected, Held, WouldRelease,
                        Releasing, Released or Removed.
                      type: string
                    waitingSince:
                      description: waitingSince is when the release-after clock last
                        started.
                      format: date-time
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              finishedAt:
                description: finishedAt is when nothing was left to do. The record
                  expires from here.
                format: date-time
                type: string
              message:
                description: message says the same for people, with the next step.
                type: string
              mode:
                description: mode is the mode in force. In audit, everything here
                  is what Sexton would do.
                enum:
                - enforce
                - audit
                - "off"
                type: string
              overLimit:
                description: overLimit is true while a deadline has passed, and release-limit
                  holds the release back.
                type: boolean
              paused:
                description: paused is true if the owner was paused when it was last
                  seen.
                type: boolean
              phase:
                description: |-
                  phase sums up where the deletion stands: Waiting, Held, Blocked,
                  Collecting, Retrying or Finished.
                type: string
              propagation:
                description: propagation is Cascade or Orphan, or empty if that cannot
                  be known.
                type: string
              releaseAt:
                description: releaseAt is when Sexton next releases a finalizer, if
                  nothing changes. It is absent if no release is coming.
                format: date-time
                type: string
              resolution:
                description: resolution is set once a release has been dealt with.
                  Until then the record does not expire.
                properties:
                  at:
                    description: at is when.
                    format: date-time
                    type: string
                  by:
                    description: by is the user who said so, or who restored the owner.
                    type: string
                  note:
                    description: note says how.
                    maxLength: 1024
                    type: string
                required:
                - at
                - by
                type: object
              restoration:
                description: restoration is set once the owner has been made again,
                  for its operator to clean up.
                properties:
                  at:
                    description: at is when.
                    format: date-time
                    type: string
                  by:
                    description: by is the user who asked for it.
                    type: string
                  uid:
                    description: uid is that of the owner that was made from the record.
                    type: string
                required:
                - at
                - by
                - uid
                type: object
              totals:
                description: totals counts releases and dependents.
                properties:
                  deleted:
                    description: deleted counts dependents that Sexton deleted.
                    format: int32
                    type: integer
                  kept:
                    description: kept counts dependents that are meant to stay.
                    format: int32
                    type: integer
                  left:
                    description: left counts dependents that are pending or in doubt,
                      or that audit mode would delete.
                    format: int32
                    type: integer
                  released:
                    description: released counts finalizers removed from the owner
                      and its dependents.
                    format: int32
                    type: integer
                required:
                - deleted
                - kept
                - left
                - released
                type: object
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.owner.namespace
    served: true
    storage: true
    subresources: {}
