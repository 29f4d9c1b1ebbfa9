package token

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// issuer is a tokens.Issuer over the embedder's own client.
type issuer struct{ core corev1client.CoreV1Interface }

func (i issuer) GetNamespace(ctx context.Context, name string) error {
	_, err := i.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	return err
}

func (i issuer) CreateNamespace(ctx context.Context, namespace *corev1.Namespace) error {
	_, err := i.core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	return err
}

func (i issuer) GetAccount(ctx context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	return i.core.ServiceAccounts(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (i issuer) CreateAccount(ctx context.Context, account *corev1.ServiceAccount) (*corev1.ServiceAccount, error) {
	return i.core.ServiceAccounts(account.Namespace).Create(ctx, account, metav1.CreateOptions{})
}

func (i issuer) CreateToken(ctx context.Context, namespace, name string, request *authenticationv1.TokenRequest) (*authenticationv1.TokenRequest, error) {
	return i.core.ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
}
