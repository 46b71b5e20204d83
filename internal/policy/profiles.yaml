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

  # github.com/OT-CONTAINER-KIT/redis-operator, internal/k8sutils/finalizer.go
  "*.redis.redis.opstreelabs.in":
    keep-if: self.?spec.?storage.?keepAfterDelete.orValue(false)
    reason: the operator keeps the claims if keepAfterDelete is set

  # github.com/elastic/cloud-on-k8s, "Volume claim templates" in its manual
  elasticsearches.elasticsearch.k8s.elastic.co:
    keep-if: self.?spec.?volumeClaimDeletePolicy.orValue('') == 'DeleteOnScaledownOnly'
    reason: under that policy the operator keeps the claims of a deleted cluster

  # github.com/VictoriaMetrics/operator, internal/controller/operator/factory/finalize
  "*.operator.victoriametrics.com":
    operator-finalizers: apps.victoriametrics.com/finalizer
    reason: the operator puts that finalizer on every child, claims included
