# What Sexton knows of real operators, in the format of the configuration file.
# Check each name against the operator's source. A profile never sets mode.
#
# Two keys are a profile's alone, and both are shown to people as they stand:
#   reason              why these settings
#   rule-needs-keep-if  why a rule without keep-if draws a warning
kinds:
  # github.com/zalando/postgres-operator, pkg/controller/postgresql.go
  postgresqls.acid.zalan.do:
    inject-finalizer: false
    inject-owner-references: false
    reason: >-
      any finalizer defeats the operator's delete protection, and it replaces a
      StatefulSet whose references differ
    rule-needs-keep-if: >-
      a cluster that the operator's delete protection saved looks like a leak, and
      the rule would collect it

  # github.com/Altinity/clickhouse-operator, isAfterFinalizerInstalled in pkg/controller/chi
  clickhouseinstallations.clickhouse.altinity.com:
    inject-finalizer: false
    reason: the operator creates the database only when the finalizers go from none to some

  # github.com/movetokube/postgres-operator, addFinalizer
  "*.db.movetokube.com":
    inject-finalizer: false
    reason: the operator adds its finalizer only to a resource that has none

  # github.com/openebs/lvm-localpv, UpdateVolInfo and UpdateSnapInfo in pkg/lvm/volume.go
  lvmvolumes.local.openebs.io:
    inject-finalizer: false
    reason: a volume that arrives with a finalizer never becomes Ready
  lvmsnapshots.local.openebs.io:
    inject-finalizer: false
    reason: a snapshot that arrives with a finalizer never becomes Ready

  # github.com/OT-CONTAINER-KIT/redis-operator, internal/k8sutils/finalizer.go
  "*.redis.redis.opstreelabs.in":
    keep-if: self.?spec.?storage.?keepAfterDelete.orValue(false)
    reason: the operator keeps the claims if keepAfterDelete is set

  # github.com/elastic/cloud-on-k8s, "Volume claim templates" in its manual
  elasticsearches.elasticsearch.k8s.elastic.co:
    keep-if: self.?spec.?volumeClaimDeletePolicy.orValue('') == 'DeleteOnScaledownOnly'
    reason: under that policy the operator keeps the claims of a deleted cluster

  # github.com/k8ssandra/cass-operator, pkg/reconciliation/reconcile_datacenter.go
  cassandradatacenters.cassandra.datastax.com:
    keep-if: self.metadata.?annotations[?'cassandra.datastax.com/delete-pvc'].orValue('') == 'false'
    reason: with that annotation the operator keeps the claims of a deleted datacenter

  # github.com/VictoriaMetrics/operator, internal/controller/operator/factory/finalize
  "*.operator.victoriametrics.com":
    operator-finalizers: apps.victoriametrics.com/finalizer
    reason: >-
      older versions of the operator put that finalizer on every child, claims
      included, and current ones on a VMSingle's RBAC objects
