package host

import "github.com/policyhost/policyhost/host/internal/config"

// Config is everything that a Host is told. It has one field for each key of the
// config file, as docs/configuration.md describes them. A field left zero takes
// that key's default, except that an empty Admin.Listen opens no admin listener.
// Relative paths start at the working directory.
type Config = config.Config

// The sections of a Config.
type (
	// KeyPair names a PEM certificate chain and its key. Both are reread on change.
	KeyPair = config.KeyPair
	// Admin configures the read-only status listener.
	Admin = config.Admin
	// Log configures logging.
	Log = config.Log
	// ProxyProtocol accepts client addresses from a balancer in front.
	ProxyProtocol = config.ProxyProtocol
	// Limits bounds what clients and backends can make the gateway hold.
	Limits = config.Limits
	// Shutdown paces the drain that follows SIGTERM.
	Shutdown = config.Shutdown
	// Cluster is one control plane.
	Cluster = config.Cluster
	// SecretRef names a Secret that holds a kubeconfig.
	SecretRef = config.SecretRef
	// Backend is one API server.
	Backend = config.Backend
	// Policies holds one optional policy per hook.
	Policies = config.Policies
	// Policy is a plugin with its settings.
	Policy = config.Policy
	// Shadow is a plugin whose answers are only compared.
	Shadow = config.Shadow
	// DecisionLog records decisions as JSON lines.
	DecisionLog = config.DecisionLog
	// Registry is an OCI registry.
	Registry = config.Registry
	// Token is a file that holds a service account's current token.
	Token = config.Token
	// Fleet adds a cluster for each Cluster API <name>-kubeconfig Secret on a hub.
	Fleet = config.Fleet
	// FleetSecrets selects Secrets on a hub.
	FleetSecrets = config.FleetSecrets
	// ConfigSource takes the policies from a ConfigMap.
	ConfigSource = config.ConfigSource
	// ConfigMapRef names one entry of a ConfigMap.
	ConfigMapRef = config.ConfigMapRef
)

// LoadConfig reads a config file, with defaults filled in and paths made absolute.
// It ignores the environment. Its error lists every mistake with its line.
func LoadConfig(file string) (Config, error) {
	c, err := config.Load(file, config.Overrides{})
	if err != nil {
		return Config{}, err
	}
	return *c, nil
}
